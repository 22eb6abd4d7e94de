use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;

use super::*;
use crate::State::{self, Interruptible, Preempted, Running, Uninterruptible};
use crate::made_up::{functions, profile};

fn brief() -> Shape {
    Shape { is_brief: true, ..Shape::default() }
}

fn shaped(shape: &Shape, state: State, stack: &str) -> String {
    let shaped = shape.apply(&profile(&[("app", state, stack, 1)]));
    shaped.rows.first().map_or("none".into(), |row| functions(&shaped, row).join(";"))
}

#[test]
fn plumbing_becomes_one_frame_that_says_what_happened() {
    for (stack, expected) in [
        ("_start libc.so.6/__libc_start_main@@GLIBC_2.34 libc.so.6/? main f@@V_1", "main;f"),
        ("? libc.so.6/__libc_start_main main ? ? f ?", "main;[app];f;[app]"),
        ("libc.so.6/clone3 libc.so.6/start_thread", "[start-up]"),
        ("start clone libc.so.6/pthread_create libc.so.6/clone3", "start;clone;pthread_create"),
        ("main std::rt::lang_start std::__rust_begin_short_backtrace app::main", "app::main"),
        (
            "f libc.so.6/__libc_read+inner k/entry_SYSCALL_64 k/__x64_sys_read k/asm_exc_page_fault",
            "f;read [syscall read]",
        ),
        ("f k/el0t_64_sync k/el0_svc k/__arm64_sys_futex k/schedule", "f;[syscall futex]"),
        ("f libc.so.6/memset k/asm_exc_page_fault k/clear_page", "f;memset [page fault]"),
        ("f k/asm_sysvec_apic_timer_interrupt k/tick", "f;[interrupt]"),
        ("f libc.so.6/qsort libc.so.6/? compare k/? k/?", "f;qsort;compare;[kernel]"),
        (
            "f std::sort+std::__introsort less libstdc++.so.6/? libc.so.6/free",
            "f;std::sort;less;free",
        ),
        ("libc.so.6/clone3 libstdc++.so.6/? std::thread::_State_impl::_M_run work", "work"),
        ("runtime.goexit main.f runtime.newobject runtime.mallocgc", "main.f;runtime.newobject"),
        ("runtime.goexit runtime.gcBgMarkWorker runtime.gcDrain", "runtime.gcBgMarkWorker"),
        (
            "f core::iter::fold alloc::vec::push core::Engine::run",
            "f;core::iter::fold;core::Engine::run",
        ),
        ("k/ret_from_fork k/kthread k/worker_thread k/flush", "worker_thread;flush"),
        (
            "_start main libc.so.6/wait [path]/[link] libc.so.6/clone3 work [path]/[timer]",
            "main;wait;[link];work;[timer]",
        ),
    ] {
        assert_eq!(shaped(&brief(), Running, stack), expected);
    }
    assert_eq!(shaped(&brief(), Preempted, "f k/asm_sysvec_reschedule_ipi k/irqentry_exit"), "f");
}

#[test]
fn why_tells_the_programs_part_of_the_same_stack() {
    for (stack, expected) in [
        (
            "_start main a b a b wait.isra.0 std::mutex::lock libc.so.6/lock k/futex",
            "wait b a main",
        ),
        ("? libc.so.6/__libc_start_main ? ? libc.so.6/__GI___poll k/poll", "poll app"),
        ("main ? f libz.so.1/? libz.so.1/?", "libz.so.1 f main"),
        ("[unknown]/[truncated] f", "f"),
        ("k/kthread k/worker_thread", ""),
    ] {
        let profile = profile(&[("app", Running, stack, 1)]);
        let frames = profile.stack(profile.rows[0].stack).iter().map(|&id| profile.frame(id));
        assert_eq!(own_functions(frames).join(" "), expected);
    }
}

#[test]
fn an_interpreter_and_its_library_are_plumbing_beside_a_script() {
    let (start, sleep) = ("[Java]/java.lang.Thread.run", "libjvm.so/JVM_Sleep k/__x64_sys_futex");
    for (stack, expected) in [
        ("_start python3/Py_Main python3/eval python3/?".to_owned(), "Py_Main;eval;[python3]"),
        ("python3/Py_Main [Python]/f python3/sort libc.so.6/free".to_owned(), "f"),
        ("[Python]/f python3/call python3/gc_collect_main".to_owned(), "f;[garbage collection]"),
        ("[Python]/f python3/call libblas.so/dgemm".to_owned(), "f;dgemm"),
        (
            format!("{start} [Java]/App.work [Java]/java.lang.Thread.sleep {sleep}"),
            "App.work;java.lang.Thread.sleep [syscall futex]",
        ),
        (
            format!("{start} [Java]/java.util.Timer.loop [Java]/java.lang.Thread.sleep {sleep}"),
            "java.util.Timer.loop;java.lang.Thread.sleep;[syscall futex]",
        ),
    ] {
        assert_eq!(shaped(&brief(), Running, &stack), expected);
    }
}

#[test]
fn by_thread_the_programs_function_has_the_self() {
    for (state, stack, expected) in [
        (Interruptible, "main f+std::wait libc.so.6/read k/schedule", "f"),
        (Running, "main f libc.so.6/memcpy", "memcpy"),
        (Running, "[Python]/f python3/alloc libc.so.6/malloc", "f"),
        (Running, "[Python]/f python3/call libblas.so/dgemm", "dgemm"),
        (Interruptible, "[unknown]/[truncated] libc.so.6/poll", "poll"),
    ] {
        let shaped = brief().apply_by_thread(&profile(&[("app", state, stack, 1)]));
        let leaf = shaped.frame(shaped.rows[0].leaf);
        assert_eq!(crate::report::function_label(leaf), expected);
    }
}

#[test]
fn recursion_is_folded_with_its_depth() {
    for (stack, expected) in [
        ("main f f f+f f+g", "main;f [up to 5 deep];g"),
        ("a b a b a b c", "a [up to 3 deep];b [up to 3 deep];c"),
        ("a b a c", "a;b;a;c"),
        ("? a ? ? a", "[app];a [up to 2 deep]"),
    ] {
        assert_eq!(shaped(&brief(), Running, stack), expected);
    }
    assert_eq!(without_depth("f [up to 5 deep]"), "f");
}

#[test]
fn patterns_match_whole_names_of_functions_and_binaries() {
    let stack = "main read_all+step libz.so.1/inflate@@ZLIB_1 thread";
    for (hide, focus, expected) in [
        ("read", "", "main;read_all;step;inflate@@ZLIB_1;thread"),
        ("*read*", "", "main;step;inflate@@ZLIB_1"),
        ("step inflate", "", "main;read_all;thread"),
        ("app", "", "inflate@@ZLIB_1"),
        ("*", "", "[hidden]"),
        ("", "libz*.1", "inflate@@ZLIB_1;thread"),
        ("libz*", "step", "step;thread"),
        ("", "mainmain ma*ain", "none"),
    ] {
        let parse = |words: &str| words.split_whitespace().map(|it| it.parse().unwrap()).collect();
        let shape = Shape { is_brief: false, hide: parse(hide), focus: parse(focus) };
        assert_eq!(shaped(&shape, Running, stack), expected, "{hide} {focus}");
    }
}

fn thread_names(stories: &[(&str, State, &str, u64)]) -> Vec<String> {
    let rows = brief().apply(&profile(stories)).rows;
    rows.iter().map(|row| row.comm.to_string()).collect::<BTreeSet<_>>().into_iter().collect()
}

#[test]
fn pools_and_idle_threads_share_a_name() {
    let stories = [
        ("io-2-t-1", Running, "work", 1000),
        ("io-2-t-10", Running, "work", 1000),
        ("spare1", Interruptible, "rest", 1000),
        ("spare2", Interruptible, "rest", 999),
        ("spare2", Running, "rest", 1),
        ("timer", Interruptible, "tick", 1000),
        ("brief", Interruptible, "rest", 100),
        ("locked", Interruptible, "f libc.so.6/pthread_mutex_lock", 1000),
        ("disk", Uninterruptible, "f", 1000),
    ];
    let names = thread_names(&stories);
    let pools = ["[idle] spare*, timer (3 threads)", "io-2-t-* (2 threads)"];
    assert_eq!(names, [pools[0], "brief", "disk", pools[1], "locked"]);
    assert_eq!(pools.map(without_count), ["[idle]", "io-2-t-*"]);
    assert_eq!(thread_names(&stories[2..7]), ["brief", "spare* (2 threads)", "timer"]);
}

proptest! {
    #[test]
    fn each_function_of_the_program_keeps_its_total(
        stacks in prop::collection::vec((prop::collection::vec(0..8usize, 1..30), 1..99u64), 1..20)
    ) {
        let frames = ["a", "b", "c", "a+b", "c+c", "libc.so.6/f", "k/g", "_start"];
        let text = |stack: &[usize]| stack.iter().map(|&at| frames[at]).collect::<Vec<_>>().join(" ");
        let texts: Vec<_> = stacks.iter().map(|(stack, ticks)| (text(stack), *ticks)).collect();
        let stories: Vec<_> = texts.iter().map(|it| ("app", Running, &*it.0, it.1)).collect();
        let totals = |profile: &Profile| {
            let mut totals: BTreeMap<&str, u64> = BTreeMap::new();
            for row in &profile.rows {
                let names = functions(profile, row);
                let is_held = |own: &&str| names.iter().any(|name| without_depth(name) == *own);
                for name in ["a", "b", "c"].into_iter().filter(is_held).chain(["all"]) {
                    *totals.entry(name).or_default() += row.period;
                }
            }
            totals
        };
        let whole = profile(&stories);
        prop_assert_eq!(totals(&brief().apply(&whole)), totals(&whole));
    }
}
