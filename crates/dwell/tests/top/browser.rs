//! The live browser, in a tmux server of the test's own.

use dwell_testkit::{has_tool, wait_until};

use super::*;

struct Tmux(Scratch);

impl Tmux {
    fn start(command: &str) -> Option<Self> {
        let tmux = (has_root() && has_tool("tmux")).then(|| Self(Scratch::new()))?;
        tmux.0.install(compile("steady.c", STEADY, &[]));
        tmux.0.write("session", format!("{command}; echo status $?; read _"));
        tmux.run("new-session -d -x 110 -y 30 sh session");
        Some(tmux)
    }

    fn run(&self, words: &str) -> String {
        self.0.sh(&format!("tmux -u -f /dev/null -S socket {words}")).succeeds().stdout
    }

    fn screen(&self) -> String {
        self.run("capture-pane -p")
    }

    /// Gives the screen that holds `text`.
    #[track_caller]
    fn press(&self, keys: &str, text: &str) -> String {
        self.run(&format!("send-keys {keys}"));
        let mut screen = String::new();
        wait_until(&format!("{text} after {keys}"), || {
            screen = self.screen();
            screen.contains(text)
        });
        screen
    }

    /// Waits for a period that ends in a later second.
    fn refreshed(&self) -> String {
        let before = self.screen();
        wait_until("a refresh", || self.screen().get(..8) != before.get(..8));
        self.screen()
    }
}

impl Drop for Tmux {
    fn drop(&mut self) {
        self.0.sh("tmux -S socket kill-server").outcome();
    }
}

#[test]
fn it_keeps_its_place_freezes_and_saves() {
    let Some(tmux) = Tmux::start("dwell top -d 0.2 --wakers -- ./steady") else { return };
    assert!(!tmux.press("Home", ":napper").contains("ready"));
    tmux.press("/ nap Enter", "Search: nap");
    tmux.press("Enter e", "usleep [syscall clock_nanosleep]");
    let later = tmux.refreshed();
    for kept in ["Search: nap", "usleep [syscall clock_nanosleep]", "nap <- [timer]"] {
        assert!(later.contains(kept), "no {kept} in\n{later}");
    }
    tmux.press("Escape", ":spinner");
    tmux.press("Tab", "[.] rest");
    tmux.press("a", "spin in steady");
    let frozen = tmux.press("q f", "[FROZEN]");
    std::thread::sleep(std::time::Duration::from_millis(1200));
    assert_eq!(tmux.screen(), frozen);
    tmux.press("s", "saved the last ");
    tmux.press("f", "? keys");
    tmux.refreshed();
    assert!(tmux.press("q", "status 0").contains("ready"));

    let saved = tmux.0.sh("dwell report --stdio --wall -i perf.data.2*").succeeds().stdout;
    assert!(saved.contains(" spin\n") && saved.contains(" nap\n"), "{saved}");
}

#[test]
fn the_last_period_stays_when_the_target_has_ended() {
    let Some(tmux) = Tmux::start("dwell top -- sh -c 'sleep 0.2; exit 3'") else { return };
    assert!(tmux.press("Home", "[ENDED]").contains(":sleep"));
    tmux.press("q", "status 3");
}
