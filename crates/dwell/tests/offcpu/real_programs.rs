//! Programs as distributions ship them show stacks from their entry point to the wait.

use dwell_testkit::{Run, Scratch, ScriptSample, has_root, has_tool, skip};

use crate::profile::{BLOCKED, MILLISECOND, Profile, kernel_frames, root};
use crate::scenario::{Recording, Scenario};

/// The longest wait with all of `functions` on its stack, which must reach `_start`.
#[track_caller]
fn whole_wait<'a>(profile: &'a Profile, functions: &[&str]) -> &'a ScriptSample {
    let has =
        |wait: &ScriptSample, part: &str| wait.symbols().iter().any(|name| name.contains(part));
    let waits = profile.waits().filter(|wait| functions.iter().all(|part| has(wait, part)));
    let wait = waits.max_by_key(|wait| wait.period);
    let wait = wait.unwrap_or_else(|| panic!("no wait in {functions:?}:\n{}", profile.describe()));
    assert!(has(wait, "__libc_start_main"), "{wait:?}");
    assert_eq!(root(wait), "_start");
    wait
}

#[test]
fn python_sleeps_and_reads_a_pipe() {
    if !has_tool("python3") {
        return;
    }
    let script = r#"
        program='import os, time; time.sleep(0.3); print("awake", flush=True); os.read(0, 1)'
        { await awake $N.out; sleep 0.3; echo; } | record -F 99 -- python3 -c "$program""#;
    Scenario { name: "python", script }.run_here(|Recording { profile, .. }| {
        for call in ["nanosleep", "pipe_read"] {
            let wait = whole_wait(profile, &["PyEval_EvalCode", call]);
            assert!(wait.period > 250 * MILLISECOND, "{wait:?}");
        }
    });
}

#[test]
fn a_node_server_waits_for_input() {
    if !has_tool("node") {
        return;
    }
    let script = r#"
        node -e 'require("net").createServer().listen("socket", () => console.log("ready"))' > $N.out &
        server=$!
        await ready $N.out
        record -F 99 -p $server -- sleep 0.5
        kill $server"#;
    Scenario { name: "node", script }.run_here(|Recording { profile, .. }| {
        let wait = whole_wait(profile, &["node::Start", "uv_run", "epoll"]);
        assert!(wait.period > 400 * MILLISECOND, "{wait:?}");
        assert!(profile.waits().all(|wait| root(wait) != "[truncated]"), "{}", profile.describe());
    });
}

#[test]
fn a_postgres_client_waits_for_a_row_lock() {
    if !std::path::Path::new("/usr/lib/postgresql").exists() {
        return skip("PostgreSQL is not installed");
    }
    // The server refuses to run as root, and its user may not reach the scratch directory.
    let script = r#"
        PATH=$(printf '%s:' /usr/lib/postgresql/*/bin)$PATH
        export PGHOST=$(mktemp -d) PGUSER=nobody PGDATABASE=postgres
        chown nobody $PGHOST
        as_nobody="setpriv --reuid nobody --regid nogroup --clear-groups env -C $PGHOST"
        $as_nobody initdb --no-sync --auth trust data > /dev/null
        $as_nobody postgres -D data -k $PGHOST -c listen_addresses= -c fsync=off 2> $N.log &
        server=$!
        trap 'kill -QUIT $server; wait $server; rm -r $PGHOST' EXIT
        await 'ready to accept' $N.log
        psql -qc 'create table account as select 1 as balance'

        cat > clients <<'END'
        until_one() { until [ "$(psql -Atc "select count(*) from pg_stat_activity where wait_event = '$1'")" = 1 ]; do sleep 0.05; done; }
        psql -qc 'begin; update account set balance = 2; select pg_sleep(100)' 2> /dev/null &
        until_one PgSleep
        psql -qc 'update account set balance = 3' &
        until_one transactionid
        sleep 0.5
        psql -qc "select pg_cancel_backend(pid) from pg_stat_activity where wait_event = 'PgSleep'"
        wait
END
        record -F 99 -p $server -- sh clients"#;
    Scenario { name: "postgres", script }.run_here(|Recording { profile, .. }| {
        let wait =
            whole_wait(profile, &["PostmasterMain", "heap_update", "XactLockTableWait", "epoll"]);
        assert!(wait.period > 400 * MILLISECOND, "{wait:?}");
    });
}

#[test]
fn go_has_whole_stacks_where_it_waits() {
    if !(has_root() && has_tool("go")) {
        return;
    }
    let scratch = Scratch::new();
    scratch.write("blocking.go", include_str!("programs/blocking.go"));
    scratch.tool("go", "build blocking.go").succeeds();
    scratch.dwell("record --off-cpu -F 99 -- ./blocking").succeeds();
    let profile = Profile::parse(&scratch.dwell("script --no-inline").succeeds().stdout);
    for wait in profile.blocked_under("main.rest") {
        let callers: Vec<_> =
            wait.symbols().into_iter().skip_while(|name| *name != "main.rest").collect();
        assert_eq!(callers[..4], ["main.rest", "main.serve", "main.main", "runtime.main"]);
        assert!(root(wait).starts_with("runtime.goexit"), "{wait:?}");
    }
    assert!(profile.waited_under("main.rest") >= 295 * MILLISECOND);
    let mut blocked = profile.iter().filter(|wait| wait.is(BLOCKED));
    assert!(blocked.all(|wait| root(wait) != "[truncated]"), "{}", profile.describe());
    let parks =
        |wait: &&ScriptSample| wait.is(BLOCKED) && kernel_frames(wait).contains(&"do_futex");
    assert!(profile.iter().filter(parks).any(|wait| wait.is_under("runtime.schedule")));
}
