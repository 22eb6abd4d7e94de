use std::process::Command;

use dwell_format::notes::{Place, RuntimeFrame};
use dwell_testkit::{Run as _, python};
use proptest::collection::vec;
use proptest::prelude::*;

use super::outline::Outline;
use super::placing::{self, Host, Run};
use super::{fuzz, lines};
use crate::runtimes::Draft;
use crate::stream::{End, Frame};

/// Runs `body` for each code object of some large modules, and gives what it prints.
fn for_each_code(version: &str, body: &str) -> Option<String> {
    let script = format!(
        "import argparse, asyncio.base_events, dis, inspect, typing, unittest.mock, _pydecimal
def visit(code):
    {body}
    for inner in code.co_consts:
        if inspect.iscode(inner): visit(inner)
for it in argparse, asyncio.base_events, inspect, typing, unittest.mock, _pydecimal:
    visit(compile(open(it.__file__).read(), it.__file__, 'exec'))"
    );
    Some(Command::new(python(version)?).args(["-c", &script]).succeeds().stdout)
}

#[test]
fn lines_are_those_that_each_version_gives() {
    for minor in 9..=14 {
        let (table, starts) = match minor {
            9 => ("co_lnotab", "dis.findlinestarts(code)"),
            _ => (
                "co_linetable",
                "[(at, it) for a, b, it in code.co_lines() if a < b for at in (a, b - 2)]",
            ),
        };
        let body = format!(
            "print(code.co_firstlineno, *code.{table}, end=':'); print(*(n or 0 for it in {starts} for n in it))"
        );
        let Some(printed) = for_each_code(&format!("3.{minor}"), &body) else { return };
        assert!(printed.lines().count() > 1000);
        for (code, starts) in printed.lines().map(|line| line.split_once(':').unwrap()) {
            let [code, starts]: [Vec<u32>; 2] = [code, starts]
                .map(|words| words.split_whitespace().map(|it| it.parse().unwrap()).collect());
            let table: Vec<_> = code[1..].iter().map(|&byte| byte as u8).collect();
            for &[offset, line] in starts.as_chunks().0 {
                assert_eq!(
                    lines::line_at(minor, &table, code[0], offset).unwrap_or(0),
                    line,
                    "3.{minor}"
                );
            }
        }
    }
}

#[test]
fn names_from_the_source_are_those_that_later_versions_keep() {
    let body = "print(code.co_filename, code.co_name, code.co_firstlineno, code.co_qualname)";
    let Some(printed) = for_each_code("3.11", body) else { return };
    let (mut outline, mut checked) = (Outline::default(), 0);
    for line in printed.lines() {
        let [file, name, first_line, qualified] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        if name == "<module>" {
            outline = Outline::of(&std::fs::read_to_string(file).unwrap());
        } else if !qualified.replace("<locals>", "").trim_end_matches(name).contains('<') {
            let found = outline.qualified(name, first_line.parse().unwrap());
            assert_eq!(found.as_deref().unwrap_or(name), qualified, "{line}");
            checked += 1;
        }
    }
    assert!(checked > 1000);
    assert_eq!(Outline::of("class A:\n def f(): pass\n").qualified("g", 2), None);
}

/// Each letter of `native` is a frame 100 bytes above the last: `L` the loop, `i` another of the
/// interpreter. The result has each run's digit after its frame, in brackets where it is not hosted.
fn placed(native: &str, end: End, entries: &[Option<u64>]) -> String {
    let addresses: Vec<_> = native.bytes().map(u64::from).collect();
    let hosts = native.char_indices().filter(|(_, letter)| "Li".contains(*letter));
    let hosts: Vec<_> = hosts
        .map(|(depth, it)| Host { depth, sp: 100 * depth as u64, is_loop: it == 'L' })
        .collect();
    let run = |(&entry, number): (_, u8)| {
        let frame = RuntimeFrame::new("", Place::label(&number.to_string()), Vec::new());
        Run { frames: vec![frame.into()], entry }
    };
    let mut draft = Draft::new(0, &[], &addresses, end);
    placing::place(&mut draft, &hosts, entries.iter().zip(1..).map(run).collect());
    let show = |frame| match frame {
        Frame::Runtime { frame, is_hosted: true } => frame.place.function.to_string(),
        Frame::Runtime { frame, .. } => format!("({})", frame.place.function),
        Frame::Native(letter) => char::from(letter as u8).to_string(),
        other => panic!("{other:?}"),
    };
    draft.frames().into_iter().map(show).collect()
}

#[test]
fn frames_stand_at_the_native_ones_that_run_them() {
    assert_eq!(placed("xiLixiix", End::Whole, &[Some(250), Some(520)]), "xiL1ixi2ix");
    assert_eq!(placed("xxLxLx", End::Whole, &[None, None]), "xxL1xL2x");
    // The innermost call of the loop has no frame yet.
    assert_eq!(placed("LxLxLx", End::Whole, &[None, None]), "LxL1xL2x");
    assert_eq!(placed("LxLx", End::Whole, &[None, None, None]), "L1xL23x");
}

#[test]
fn frames_past_a_cut_follow_the_last_native_one() {
    assert_eq!(
        placed("xLix", End::CutUnwinding, &[Some(150), Some(9000), Some(9500)]),
        "xL1ix(2)(3)"
    );
    assert_eq!(placed("xLx", End::CutUnwinding, &[None, None]), "xL1x(2)");
    assert_eq!(placed("x", End::CutUnwinding, &[Some(150)]), "x(1)");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]
    #[test]
    fn no_memory_causes_a_panic(words in vec(prop_oneof![8 => (0..128u64).prop_map(|it| it * 8), 1 => any::<u64>()], 0..256)) {
        fuzz(zerocopy::IntoBytes::as_bytes(&words[..]));
    }

    #[test]
    fn no_source_causes_a_panic(source in "(def f|class é|async |@|[ \n\r\"'\\\\#():]){0,60}") {
        fuzz(source.as_bytes());
    }

    #[test]
    fn placing_keeps_every_frame_in_order(native in "[xiL]{1,12}", is_whole: bool, entries in vec(any::<Option<u16>>(), 0..9)) {
        let entries: Vec<_> = entries.iter().map(|it| it.map(|at| u64::from(at % 2000))).collect();
        let shown = placed(&native, if is_whole { End::Whole } else { End::CutUnwinding }, &entries);
        prop_assert_eq!(shown.matches(char::is_numeric).collect::<String>(), &"123456789"[..entries.len()]);
    }
}
