//! Functions written by hand.

use super::*;

fn record(way: Way, cases: &str) -> Profile {
    let scratch = Scratch::new();
    scratch.install(program("assembly.c", include_str!("programs/assembly.c")));
    Profile::of(&scratch, way, &format!("./assembly {cases}"))
}

#[test]
fn functions_without_tables_keep_their_callers_and_need_no_guess() {
    for way in ways() {
        let profile = record(way, "leaf calls_back realigned");
        profile.assert_path("_start .. main caller leaf");
        profile.assert_path("_start .. main caller realigned");
        profile.assert_path("_start .. main caller calls_back work");
        profile.assert_guessed(false);
    }
}

#[test]
fn tables_may_read_below_the_stack_pointer() {
    for way in ways() {
        let profile = record(way, "red_zone");
        profile.assert_path("_start .. main caller red_zone");
        // The kernel's own copies begin at the stack pointer.
        profile.assert_guessed(way != Way::Walker);
    }
    if has_root() {
        record(Way::Walker, "saves_below").assert_path("_start .. main caller saves_below");
    }
}

#[test]
fn a_table_that_leads_to_no_call_gives_way_to_a_guess() {
    for way in ways() {
        let profile = record(way, "wrong_table");
        profile.assert_path("_start .. main caller wrong_table");
        profile.assert_guessed(true);
    }
}

#[test]
fn a_frame_pointer_that_may_skip_a_caller_is_counted_as_a_guess() {
    for way in ways() {
        let profile = record(way, "opaque");
        profile.assert_path("_start .. main opaque");
        profile.assert_guessed(true);
    }
}

#[test]
fn a_word_that_no_call_precedes_is_not_a_caller() {
    for way in ways() {
        record(way, "forges").assert_path("[truncated] forged");
    }
}

#[test]
fn a_fiber_is_whole_at_its_trampoline() {
    for way in ways() {
        let profile = record(way, "fiber");
        // Only the C library's debug file names the trampoline.
        for names in profile.callers("work") {
            assert!(
                matches!(names[..], ["__start_context" | "[unknown]", "in_fiber", "work"]),
                "{names:?}"
            );
        }
        profile.assert_guessed(false);
    }
}

#[test]
fn a_waker_in_assembly_has_its_callers() {
    if !has_root() {
        return;
    }
    let scratch = Scratch::new();
    scratch.install(program("waker.c", include_str!("programs/waker.c")));
    scratch.dwell("record --wakers -- ./waker").succeeds();
    let waits = scratch.dwell("waits --longest 100 --json").succeeds().stdout;
    let waits: String = waits.split_whitespace().collect();
    let wakers = waits.split(r#""waker_stack":["#).skip(1).filter_map(|it| it.split(']').next());
    let wakers: Vec<_> = wakers.filter(|stack| stack.contains("raw_write")).collect();
    assert!(wakers.len() >= 4, "{waits}");
    assert!(
        wakers.iter().all(|stack| stack.contains(r#""raw_write","wake","main""#)),
        "{wakers:?}"
    );
}
