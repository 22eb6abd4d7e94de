//! Made-up samples in a small stand-in for the kernel, in a module and in a BPF program.

use dwell_format::Sample;
use dwell_format::record::{Body, Ksymbol, Mmap, misc};
use dwell_testkit::Recording;

use super::*;

const LINKED: u64 = 0xffff_ffff_8100_0000;
/// The kernel moves at each boot.
const TEXT: u64 = LINKED + 0x1e0_0000;
const MODULE: u64 = 0xffff_ffff_c000_0000;
const PROGRAM: u64 = 0xffff_ffff_d000_0000;
const SOURCE: &str = "long _text(long a, long b) {\n    return a / b;\n}\n";

fn recorded(addresses: &[u64]) -> Scratch {
    let mut recording = Recording::new(0);
    for (path, start) in [(&b"[kernel.kallsyms]_text"[..], TEXT), (b"[my_fs]", MODULE)] {
        let (pgoff, length) = (if start == TEXT { TEXT } else { 0 }, 0x1000);
        let map =
            Mmap { misc: misc::KERNEL, pid: -1, start, length, pgoff, path, ..Mmap::default() };
        recording.other(1, 0, 1, Body::Mmap(map));
    }
    let name = b"bpf_prog_0123456789abcdef_filter";
    let program = Ksymbol { start: PROGRAM, length: 64, name, ..Ksymbol::default() };
    recording.other(2, 0, 1, Body::Ksymbol(program));
    for &ip in addresses {
        recording.add(0, Sample { ip, misc: misc::KERNEL, ..Recording::plain(10, 0, 1) });
    }
    let scratch = recording.save();
    scratch.write("kallsyms", format!("{TEXT:x} T _text\n{MODULE:x} t my_read\t[my_fs]\n"));
    scratch
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_kernels_code_comes_from_vmlinux() {
    // mov, cqto and idiv take three, two and three bytes.
    let scratch = recorded(&[TEXT + 5, TEXT + 8, TEXT + 8, TEXT + 8]);
    scratch.write("k.c", SOURCE);
    scratch.sh("touch -d yesterday k.c").succeeds();
    let flags = "-O2 -g -nostdlib -static -fno-pie -fcf-protection=none -mcmodel=kernel -e _text";
    scratch.tool("cc", &format!("{flags} -Wl,-Ttext={LINKED:#x} k.c -o vmlinux")).succeeds();
    for names in ["", "--kallsyms kallsyms"] {
        let lines = lines(&annotate(&scratch, &format!("--vmlinux vmlinux {names}")));
        assert!(lines.iter().any(|it| it.ends_with("% k.c:2 return a / b;")), "{lines:#?}");
        assert!(lines.contains(&"25.00% ffffffff81000005: idiv %rsi".to_owned()), "{lines:#?}");
        assert_eq!(lines.last().unwrap(), "75.00% ffffffff81000008: ← ret");
    }
    scratch.dwell("annotate --kallsyms kallsyms").fails_with("name that with --vmlinux");
}

#[test]
fn modules_and_bpf_programs_are_refused_with_a_remedy() {
    let scratch = recorded(&[MODULE + 4, PROGRAM + 4]);
    scratch.dwell("annotate --kallsyms kallsyms my_read").fails_with("kernel modules");
    let refusal = "`bpftool prog dump jited tag 0123456789abcdef`";
    scratch.dwell("annotate bpf_prog_0123456789abcdef_filter").fails_with(refusal);
    let offsets = scratch.dwell("report --kallsyms kallsyms --sort srcline").succeeds().stdout;
    assert!(offsets.contains("my_read+0x4") && offsets.contains("_filter+0x4"), "{offsets}");
}
