#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process: runs each of /steps, then writes /work and the outcomes to the disk.
/bin/busybox --install -s /bin
export PATH=/usr/bin:/bin HOME=/root
mkdir -p /proc /sys /dev /tmp /root /work /outcomes /etc
chmod 1777 /tmp /work
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t tracefs tracefs /sys/kernel/tracing
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t bpf bpf /sys/fs/bpf
ln -s /proc/self/fd /dev/fd
printf '%s\n' root:x:0:0::/root:/bin/sh nobody:x:65534:65534::/tmp:/bin/sh > /etc/passwd
printf '%s\n' root:x:0: nobody:x:65534: > /etc/group
ip link set lo up

cd /work || exit
for step in /steps/*; do
    outcome=/outcomes/${step##*/}
    echo "running $step"
    timeout -s KILL 240 sh -e "$step" < /dev/null > "$outcome.stdout" 2> "$outcome.stderr"
    echo $? > "$outcome.code"
done

while [ ! -e /dev/nvme0n1 ]; do sleep 0.1; done
tar -c -C / work outcomes | dd of=/dev/nvme0n1 bs=1M conv=fsync && echo "results written"
reboot -f
