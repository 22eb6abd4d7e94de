//! The static binary in a root that holds nothing else, and beside a C library that is not its own.

use std::sync::LazyLock;

use dwell_testkit::*;

use crate::arch;

const BUILD_ID: &str = "00112233445566778899aabbccddeeff00112233";

/// Gives 127.0.0.1 as the IPv4 address of every name. It returns once it listens.
const DNS_SERVER: &str = r#"
#include <arpa/inet.h>
#include <string.h>
#include <unistd.h>
int main(void) {
    struct sockaddr_in peer = {AF_INET, htons(53), {inet_addr("127.0.0.2")}};
    socklen_t size = sizeof peer;
    int fd = socket(AF_INET, SOCK_DGRAM, 0);
    if (bind(fd, (void *)&peer, size)) return 1;
    if (fork()) return 0;
    for (;;) {
        char message[600];
        ssize_t length = recvfrom(fd, message, 512, 0, (void *)&peer, &size);
        int wants_ipv4 = message[length - 3] == 1;
        message[2] = 0x85, message[3] = 0x80, message[7] = wants_ipv4;
        memcpy(message + length, "\xc0\x0c\0\1\0\1\0\0\0\0\0\4\x7f\0\0\1", 16);
        sendto(fd, message, length + 16 * wants_ipv4, 0, (void *)&peer, size);
    }
}"#;

/// Stands for a plug-in of another glibc, which a static program may not survive.
const PLUG_IN: &str = "__attribute__((constructor)) void crash(void) { __builtin_trap(); }";

const STEPS: &[(&str, &str)] = &[
    (
        "prepare",
        "mkdir -p /bare /served/buildid/$BUILD_ID
         cp /usr/bin/dwell /bare
         dwell record -N -e cpu-clock -F 99 -o /bare/perf.data -- waits
         mv /usr/bin/waits /served/buildid/$BUILD_ID/executable
         httpd -p 127.0.0.1:8002 -h /served
         dns-server",
    ),
    ("alone", "ls /bare; chroot /bare /dwell report --stdio"),
    ("no-host", "report"),
    ("hosts", "mkdir /bare/etc; echo 127.0.0.1 symbols.test > /bare/etc/hosts; report"),
    ("dns", "rm /bare/etc/hosts; echo nameserver 127.0.0.2 > /bare/etc/resolv.conf; report"),
    (
        "record",
        "for name in proc sys; do mkdir /bare/$name; mount --rbind /$name /bare/$name; done
         chroot /bare /dwell record -e cpu-clock --off-cpu -o /own.data -- /dwell report --stdio
         chroot /bare /dwell script -i /own.data",
    ),
    ("no-user", "chroot /bare /dwell record -o /user.data -u alice"),
    (
        "passwd",
        "echo alice:x:1234:1234::/:/bin/sh > /bare/etc/passwd
         chroot /bare /dwell record -o /user.data -u alice",
    ),
    (
        "plug-in-host",
        "printf '%s: other files dns\n' passwd hosts > /etc/nsswitch.conf
         echo 127.0.0.1 symbols.test > /etc/hosts
         dwell report --stdio -i /bare/perf.data",
    ),
    ("plug-in-user", "dwell record -u bob"),
    ("nobody-knows", "dwell record -u carol"),
];

const PRELUDE: &str = "
case $STEP in prepare|alone|record) ;; *) export DEBUGINFOD_URLS=http://symbols.test:8002; esac
report() { rm -rf /bare/root; chroot /bare /dwell report --stdio; }";

static BOOT: LazyLock<Option<Boot>> = LazyLock::new(|| {
    let mut guest = Guest::of(arch())?;
    guest.program(arch().workload("waits", &[&format!("-Wl,--build-id=0x{BUILD_ID}")]));
    guest.program(arch().compile("dns-server.c", DNS_SERVER, &[]));
    let plug_in = arch().compile("other.c", PLUG_IN, &["-shared", "-fPIC"]);
    guest.copy(plug_in, "/lib/libnss_other.so.2");
    let getent = "#!/bin/sh\n[ \"$*\" = 'passwd -- bob' ] || exit 2\necho bob:x:4321:4321:::";
    guest.write("/usr/bin/getent", getent);
    for (name, script) in STEPS {
        guest.step(name, &format!("STEP={name} BUILD_ID={BUILD_ID}{PRELUDE}\n{script}"));
    }
    let boot = guest.boot();
    boot.succeeded("prepare");
    Some(boot)
});

#[test]
#[ignore = "needs the static binary"]
fn it_reads_with_no_other_file() {
    let Some(boot) = &*BOOT else { return };
    let text = &boot.succeeded("alone").stdout;
    assert!(text.starts_with("dwell\nperf.data\n") && text.contains("waits"), "{text}");
    assert!(!text.contains("burn_cpu"), "{text}");
}

#[test]
#[ignore = "needs the static binary"]
fn it_records_with_only_proc_and_sys() {
    let Some(boot) = &*BOOT else { return };
    let text = &boot.succeeded("record").stdout;
    assert!(text.contains("dwell::main"), "{text}");
}

#[test]
#[ignore = "needs the static binary"]
fn it_finds_a_debuginfod_server_by_name_or_says_why_not() {
    let Some(boot) = &*BOOT else { return };
    for step in ["hosts", "dns", "plug-in-host"] {
        let outcome = boot.succeeded(step);
        assert!(outcome.stdout.contains("burn_cpu"), "{outcome}");
    }
    let warning = &boot.succeeded("no-host").stderr;
    assert!(warning.contains("/etc/hosts") && warning.contains("/etc/resolv.conf"), "{warning}");
}

#[test]
#[ignore = "needs the static binary"]
fn it_finds_a_user_by_name_or_says_why_not() {
    let Some(boot) = &*BOOT else { return };
    boot.outcome("passwd").assert_failure("user 1234 has no process");
    boot.outcome("plug-in-user").assert_failure("user 4321 has no process");
    boot.outcome("nobody-knows").assert_failure("there is no user 'carol'\n");
    boot.outcome("no-user").assert_failure("no user 'alice' in /etc/passwd, and getent");
}
