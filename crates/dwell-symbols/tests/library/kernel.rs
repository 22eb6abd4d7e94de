use dwell_testkit::has_tool;

use super::*;

const TEXT: u64 = 0xffff_ffff_8100_0000;
const MODULE: u64 = 0xffff_ffff_c000_0000;
const KALLSYMS: &str = "0000000000000000 A fixed_percpu_data
ffffffff81000000 T _text
ffffffff81000100 t __do_sys_getpid
ffffffff81000100 T __x64_sys_getpid
ffffffff81000180 r some_constant
ffffffff81000200 t last_function\r
ffffffffc0000040 t second\t[my_fs]
ffffffffc0000000 t first\t[my_fs]
";

fn kernel(build_id: Vec<u8>, reference: &str, address: u64) -> Source {
    Source::Kernel { build_id, reference: Some((reference.into(), address)) }
}

fn module(path: PathBuf, build_id: Vec<u8>, start: u64) -> Source {
    Source::Module { name: "[my-fs]".into(), path, build_id, start }
}

fn with_kallsyms(scratch: &Scratch, text: &str) -> Options {
    Options { kallsyms: Some(scratch.write("kallsyms", text)), ..Options::default() }
}

#[test]
fn kallsyms_from_another_boot_is_shifted() {
    let (scratch, text) = (Scratch::new(), TEXT + 0x20_0000);
    let (library, binary) =
        open(&kernel(Vec::new(), "_text", text), with_kallsyms(&scratch, KALLSYMS));
    let names = [0x100, 0x1ff, 0x1fff, 0x2000].map(|offset| name(&binary, text + offset));
    assert_eq!(names, ["__x64_sys_getpid", "__x64_sys_getpid", "last_function", "?"]);
    assert_eq!(binary.symbol(text + 0x1ff, 0).unwrap().start, text + 0x100);
    assert_eq!(library.warnings(), [""; 0]);
}

#[test]
fn a_module_is_named_by_kallsyms_only_where_it_was_loaded() {
    let scratch = Scratch::new();
    let (library, here) =
        open(&module("[my-fs]".into(), Vec::new(), MODULE), with_kallsyms(&scratch, KALLSYMS));
    assert_eq!([0x3f, 0x40].map(|offset| name(&here, MODULE + offset)), ["first", "second"]);
    let moved = library.binary(module("[my-fs]".into(), Vec::new(), MODULE - 0x1000));
    assert_eq!(name(&moved, MODULE), "?");
    assert_warns_once(&library, "[my_fs]");
}

#[test]
fn another_kernel_and_hidden_addresses_give_no_names() {
    let scratch = Scratch::new();
    let hidden = with_kallsyms(&scratch, "0000000000000000 T _text\n0000000000000000 T schedule\n");
    let other_release = Options { os_release: Some("0.1".into()), ..Options::default() };
    for (build_id, options, warning) in [
        (vec![7; 20], Options::default(), "(build id 0707"),
        (Vec::new(), other_release, "(0.1) is not the one running"),
        (Vec::new(), hidden, "has no address for _text"),
    ] {
        let (library, binary) = open(&kernel(build_id, "_text", TEXT), options);
        assert_eq!(name(&binary, TEXT + 0x1000), "?");
        assert_warns_once(&library, warning);
    }
}

#[test]
fn vmlinux_gives_names_and_lines_if_it_matches() {
    let scratch = Scratch::new();
    let vmlinux = build(&scratch, &["-no-pie"]);
    let probe = TEXT + address_of(&vmlinux, "probe") - address_of(&vmlinux, "_init");
    let given = Options { vmlinux: Some(vmlinux.clone()), ..Options::default() };
    scratch.sh("mkdir -p debug/boot; cp inlines debug/boot/vmlinux-0.1").succeeds();
    let installed = Options {
        os_release: Some("0.1".into()),
        debug_directory: Some(scratch.join("debug")),
        ..Options::default()
    };
    for options in [given.clone(), installed] {
        let (library, binary) = open(&kernel(id_of(&vmlinux), "_init", TEXT), options);
        assert_eq!((describe(&binary, probe), library.warnings()), (AT_PROBE.into(), Vec::new()));
    }
    let (library, binary) = open(&kernel(vec![7; 20], "_init", TEXT), given);
    assert_eq!(describe(&binary, probe), "?");
    assert!(library.warnings()[0].contains("--vmlinux is not used"), "{:?}", library.warnings());
}

#[test]
fn a_module_is_named_by_its_file_however_compressed() {
    if !(has_tool("xz") && has_tool("zstd")) {
        return;
    }
    let scratch = Scratch::new();
    let function = |section, name| {
        format!(
            ".section {section},\"ax\"\n.balign 64\n.type {name},%function\n{name}: .zero 32\n.size {name},32\n"
        )
    };
    scratch.write(
        "m.s",
        [
            function(".text", "first"),
            function(".init.text", "freed"),
            function(".exit.text", "second"),
        ]
        .concat(),
    );
    scratch
        .sh("as m.s -o m.o; ld -r --build-id m.o -o m.ko; xz -k m.ko; gzip -k m.ko; zstd -q m.ko")
        .succeeds();
    for file in ["m.ko", "m.ko.xz", "m.ko.gz", "m.ko.zst"] {
        let (_, binary) = open(
            &module(scratch.join(file), id_of(&scratch.join("m.ko")), MODULE),
            Options::default(),
        );
        assert_eq!(
            [0, 32, 64].map(|offset| name(&binary, MODULE + offset)),
            ["first", "?", "second"],
            "{file}"
        );
    }
}
