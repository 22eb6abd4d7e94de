//! A line on the terminal that shows long work going on.

use std::io::{IsTerminal, Write};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use dwell_analysis::Progress;
use dwell_format::text::printable;

/// Quick work shows nothing.
const FIRST_DELAY: Duration = Duration::from_millis(300);
const INTERVAL: Duration = Duration::from_millis(100);

pub struct ProgressLine(Mutex<State>);

struct State {
    next_update: Instant,
    is_shown: bool,
}

impl ProgressLine {
    /// `None` unless standard error is a terminal.
    pub fn new() -> Option<Self> {
        let state = State { next_update: Instant::now() + FIRST_DELAY, is_shown: false };
        std::io::stderr().is_terminal().then(|| Self(Mutex::new(state)))
    }

    pub fn update(&self, progress: Progress) {
        match progress {
            Progress::Reading { done, total: Some(total) } => {
                self.show(false, || {
                    format!("reading: {}%", done.saturating_mul(100) / total.max(1))
                });
            }
            Progress::Reading { done, total: None } => {
                self.show(false, || format!("reading: {} MB", done >> 20))
            }
            Progress::Naming => self.show(false, || "naming frames".to_owned()),
            Progress::Finished => self.clear(),
        }
    }

    /// Shows a text that may stand for long, such as that of a download.
    pub fn announce(&self, text: &str) {
        self.show(true, || printable(text.as_bytes()).into_owned());
    }

    fn show(&self, is_urgent: bool, text: impl FnOnce() -> String) {
        let now = Instant::now();
        if let Ok(mut state) = self.0.lock()
            && (is_urgent || now >= state.next_update)
        {
            *state = State { next_update: now + INTERVAL, is_shown: true };
            // Wrapping is off meanwhile, so that one line is all there is to clear.
            let _ = std::io::stderr()
                .write_all(format!("\r\x1b[K\x1b[?7ldwell: {}\x1b[?7h", text()).as_bytes());
        }
    }

    fn clear(&self) {
        if self.0.lock().is_ok_and(|mut state| std::mem::take(&mut state.is_shown)) {
            let _ = std::io::stderr().write_all(b"\r\x1b[K");
        }
    }
}

impl Drop for ProgressLine {
    fn drop(&mut self) {
        self.clear();
    }
}
