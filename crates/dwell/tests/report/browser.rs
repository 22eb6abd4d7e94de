//! The browser, in a tmux server of the test's own.

use std::time::{Duration, Instant};

use dwell_testkit::{Run, Scratch, has_tool};

use crate::fixture::{MS, Story, rows};

/// Runs the browser, then says how it ended and whether the terminal's modes are as before.
const SESSION: &str = r#"
before=$(stty -g)
echo "text from before"
sh -c 'echo $$ >pid; exec dwell report "$@"' sh "$@" <perf.data
status=$?
[ "$(stty -g)" = "$before" ] && echo "restored, status $status"
read -r _
"#;

struct Tmux(Scratch);

impl Tmux {
    fn start(story: &Story, flags: &str) -> Option<Self> {
        if !has_tool("tmux") {
            return None;
        }
        let tmux = Self(story.save());
        tmux.0.write("session", SESSION);
        tmux.run(&format!("new-session -d -x 100 -y 30 sh session {flags}"));
        tmux.shows("? keys");
        Some(tmux)
    }

    fn run(&self, words: &str) -> String {
        self.0.sh(&format!("tmux -u -f /dev/null -S socket {words}")).succeeds().stdout
    }

    fn press(&self, keys: &str) -> &Self {
        self.run(&format!("send-keys {keys}"));
        self
    }

    /// Waits until the screen, with single spaces, satisfies `is_ready`.
    fn until(&self, what: &str, is_ready: impl Fn(&str) -> bool) -> &Self {
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            let screen = self.run("capture-pane -p");
            if is_ready(&rows(&screen).join("\n")) {
                return self;
            }
            assert!(Instant::now() < deadline, "waited for {what}:\n{screen}");
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    fn shows(&self, text: &str) -> &Self {
        self.until(text, |screen| screen.contains(text))
    }

    fn hides(&self, text: &str) -> &Self {
        self.until(&format!("no {text}"), |screen| !screen.contains(text))
    }

    fn pid(&self) -> String {
        self.0.read_text("pid").trim().to_owned()
    }

    fn signal(&self, name: &str) -> &Self {
        self.0.sh(&format!("kill -{name} {}", self.pid())).succeeds();
        self
    }

    fn is_restored(&self, status: u8) {
        self.shows(&format!("restored, status {status}")).shows("text from before");
        assert_eq!(self.run("display -p '#{alternate_on} #{cursor_flag}'").trim(), "0 1");
    }
}

impl Drop for Tmux {
    fn drop(&mut self) {
        self.0.sh("tmux -S socket kill-server").outcome();
    }
}

#[test]
fn trees_open_towards_callees_and_callers() {
    let Some(tmux) = Tmux::start(&Story::server(), "--no-inline") else { return };
    tmux.shows("cpu-clock: 7 samples, 1.250 s").shows("+ 67.20% 5.60% server app [.] serve");
    tmux.press("Down Enter").shows("[.] serve\nserve\n32.80% parse\n+ 28.80% descend\n");
    tmux.press("e").shows("- 28.80% descend\n- 18.40% descend\nparse\n");
    tmux.press("c Down r").shows(", callers").shows("[.] parse\nparse\n+ 32.80% serve\n");
    tmux.press("E").shows("- 80.00%").press("C").hides("- 80.00%");
    tmux.press("q").is_restored(0);
}

#[test]
fn events_the_wall_view_and_help() {
    let Some(tmux) = Tmux::start(&Story::server(), "-i -") else { return };
    tmux.press("Tab").shows("offcpu-time: 3 samples, 11.600 s");
    tmux.press("w").shows("Wall-clock time: 12.890 s");
    tmux.shows("+ 3.040 s 1.000 s 2.000 s 40.000 ms 100:server\n");
    tmux.press("Enter").shows("2.160 s 160.000 ms 2.000 s - + fetch");
    tmux.press("w").shows("offcpu-time: 3 samples").press("BTab").shows("cpu-clock: 7");
    tmux.press("'?'").shows("Zoom into this line's thread").press("x").shows("[.] serve");
    tmux.press("i").shows("any other key goes back").press("x").shows("[.] serve");
    tmux.press("C-c").is_restored(0);
}

#[test]
fn search_and_zooms_narrow_the_table() {
    let Some(tmux) = Tmux::start(&Story::server(), "") else { return };
    tmux.press("/ RECEI Enter").shows("Search: recei").shows("[.] receive").hides("[.] serve");
    tmux.press("d").shows("Search: recei, DSO: libio");
    tmux.press("/ Enter").hides("Search").shows("1 sample, 157.000 ms, callees, DSO: libio");
    tmux.press("Escape").shows("[.] serve");
    tmux.press("/ store Enter t / Enter").shows("250.000 ms, callees, Thread: worker (101)\n");
    tmux.shows("[.] checksum (inlined)").hides("server");
    tmux.press("k").shows("Nothing matches").press("Enter e r Left Left").shows("[.] serve");
}

#[test]
fn it_follows_a_resize() {
    let Some(tmux) = Tmux::start(&Story::server(), "") else { return };
    for (columns, lines) in [(2, 1), (60, 5), (120, 40)] {
        tmux.run(&format!("resize-window -x {columns} -y {lines}"));
        let is_redrawn = |_: &str| {
            let screen = tmux.run("capture-pane -p");
            screen.lines().nth(lines - 1).is_some_and(|line| line.starts_with('?'))
        };
        tmux.until("the status on the last line", is_redrawn).press("End");
    }
    tmux.shows("[.] receive").press("q").is_restored(0);
}

#[test]
fn signals_leave_the_terminal_as_it_was() {
    let Some(tmux) = Tmux::start(&Story::server(), "") else { return };
    let stat = format!("/proc/{}/stat", tmux.pid());
    tmux.press("C-z").shows("text from before");
    tmux.until("a stop", |_| std::fs::read_to_string(&stat).unwrap().contains(") T "));
    tmux.signal("CONT").shows("[.] serve");
    tmux.signal("TERM").is_restored(143);
}

#[test]
fn it_ends_with_its_terminal() {
    let Some(tmux) = Tmux::start(&Story::server(), "") else { return };
    let stat = format!("/proc/{}/stat", tmux.pid());
    drop(tmux);
    let is_gone = || std::fs::read_to_string(&stat).map_or(true, |stat| stat.contains(") Z "));
    dwell_testkit::wait_until("the browser to end", is_gone);
}

#[test]
fn hostile_names_stay_text() {
    let mut story = Story::new();
    story.thread(200, b"\x1b]2;owned\x07\n\xff");
    story.run_in_kernel(200, "\x1b[2J</script>宽".as_bytes(), MS);
    let Some(tmux) = Tmux::start(&story, "-s comm,sym") else { return };
    tmux.shows(r"100.00% 100.00% \x1b]2;owned\x07\x0a\xff [k] \x1b[2J</script>宽");
    tmux.press("t").shows(r"Thread: \x1b]2;owned");
    assert!(!tmux.run("display -p '#{pane_title}'").contains("owned"));
}
