//! Code that others wrote.

use dwell_testkit::{has_tool, skip};

use super::*;

#[test]
fn stacks_are_whole_through_musl() {
    if !has_tool("musl-gcc") {
        return;
    }
    let scratch = Scratch::new();
    scratch.write("threads.c", with_work(include_str!("programs/threads.c")));
    for link in ["-pie", "-static"] {
        scratch.tool("musl-gcc", &format!("-O2 {link} threads.c -o threads")).succeeds();
        for way in ways() {
            let profile = Profile::of(&scratch, way, "./threads");
            for names in profile.callers("work") {
                let paths = [
                    &["_start", "..", "main", "work"][..],
                    &["..", "sorter", "..", "compare", "work"],
                ];
                assert!(paths.iter().any(|path| matches(path, &names)), "{way:?}: {names:?}");
            }
            // Below a thread's function are musl's `start` and `__clone`.
            assert!(
                profile
                    .callers("sorter")
                    .iter()
                    .all(|names| names.len() == 3 && names[0] != "[truncated]")
            );
            // Its symbol has no size, and the system calls come after it.
            let is_misnamed = |it: &ScriptSample| it.is_under("usleep") && it.is_under("memset");
            assert!(!profile.samples.iter().any(is_misnamed));
            if way == Way::Walker {
                profile.assert_path(".. work nap usleep nanosleep");
            }
        }
    }
}

#[test]
fn a_symbol_without_a_size_ends_with_its_code() {
    let code = "void hidden(long);\nint main(void) { hidden(100000000); return 0; }\n\
        __asm__(\".text\\n.globl bare\\n.type bare, @function\\nbare: test %rdi, %rdi\\n jz 1f\\n ret\\n1: ret\\n\
        hidden: dec %rdi\\n jnz hidden\\n ret\");";
    let scratch = Scratch::new();
    scratch.install(compile("bare.c", code, &[]));
    scratch.sh("strip -N hidden bare").succeeds();
    let profile = Profile::of(&scratch, Way::Reader, "./bare");
    assert!(!profile.samples.iter().any(|sample| sample.is_under("bare")));
    let is_in_hidden =
        |sample: &&ScriptSample| sample.symbols().starts_with(&["[unknown]", "main"]);
    assert!(profile.samples.iter().filter(is_in_hidden).count() > 10);
}

#[test]
fn a_boost_fiber_is_whole_at_its_trampoline() {
    if !has_tool("c++") {
        return;
    }
    if !std::path::Path::new("/usr/include/boost/context/fiber.hpp").exists() {
        return skip("Boost.Context is not installed");
    }
    let scratch = Scratch::new();
    scratch.write("boost.cc", with_work(include_str!("programs/boost.cc")));
    scratch.tool("c++", "-O1 boost.cc -o boost -lboost_context").succeeds();
    for way in ways() {
        Profile::of(&scratch, way, "./boost").assert_work_under("make_fcontext ..");
    }
}

#[test]
fn stacks_are_whole_in_openssls_assembly() {
    if !has_tool("openssl") {
        return;
    }
    let scratch = Scratch::new();
    scratch.write("zeros", vec![0; 32 << 20]);
    for way in ways() {
        let profile = Profile::of(&scratch, way, "openssl dgst -sha512 zeros zeros");
        let all = profile.samples.len();
        let cut = profile.samples.iter().filter(|sample| sample.is_under("[truncated]")).count();
        assert!(all > 50 && 50 * cut < all, "{way:?}: {cut} of {all}");
    }
}
