//! A reader's memory: less of it than the recording is large, and in huge pages.

use dwell_format::attr::field;
use dwell_format::callchain;
use dwell_testkit::Guest;

use super::*;

const LIMIT: usize = 48 << 20;

/// The guest's only disk is free until its results are written. The limit counts the page cache.
const READ_UNDER_LIMIT: &str = "
    while [ ! -e /dev/nvme0n1 ]; do sleep 0.1; done
    mke2fs /dev/nvme0n1 262144 > /dev/null
    mkdir /disk && mount -t ext4 /dev/nvme0n1 /disk
    trap 'umount /disk' EXIT
    mv perf.data /disk && sync && echo 1 > /proc/sys/vm/drop_caches
    echo +memory > /sys/fs/cgroup/cgroup.subtree_control
    group=/sys/fs/cgroup/small
    mkdir $group && echo $limit > $group/memory.max
    sh -ec \"echo 0 > $group/cgroup.procs
        dwell report -i /disk/perf.data --stdio -q -g none --no-children -F sample,comm > report
        dwell script -i /disk/perf.data -G --ns -F time > script\"
    cat $group/memory.events";

#[test]
fn a_file_of_three_times_the_limit_of_a_cgroup_is_read_whole() {
    let Some(mut guest) = Guest::new() else { return };
    let mut recording = Recording::new(field::CALLCHAIN | field::CPU);
    recording.exec(1, 0, 10, "app");
    let chain = [&[callchain::USER][..], &[0x1000; 500]].concat();
    let mut count = 0;
    while recording.records.len() < 3 * LIMIT {
        for cpu in 0..2 {
            for time in (count + cpu..count + 500).step_by(2) {
                recording.sample(SECOND + time, cpu as u32, 10, &chain);
            }
        }
        recording.end_round();
        count += 500;
    }
    guest.copy(recording.save().join("perf.data"), "perf.data");
    let boot = guest.step("read", &format!("limit={LIMIT}{READ_UNDER_LIMIT}")).boot();

    let events = lines(&boot.succeeded("read").stdout);
    assert!(events.iter().any(|it| it.starts_with("max ") && it != "max 0"), "{events:?}");
    assert_eq!(lines(&boot.work.read_text("report")), [format!("{count} app")]);
    let times = (0..count).map(|time| format!("1.{time:09}:"));
    assert!(lines(&boot.work.read_text("script")).into_iter().eq(times));
}

#[test]
fn a_reader_asks_for_huge_pages() {
    if !std::path::Path::new("/sys/kernel/mm/transparent_hugepage").exists() {
        return dwell_testkit::skip("this kernel has no transparent huge pages");
    }
    let scratch = Scratch::new();
    let reader = scratch.sh("mkfifo silent; exec dwell script -i - <> silent").start();
    dwell_testkit::wait_until("its heap has the advice", || {
        let maps = std::fs::read_to_string(format!("/proc/{}/smaps", reader.pid())).unwrap();
        maps.lines().any(|line| line.starts_with("VmFlags:") && line.contains(" hg"))
    });
}
