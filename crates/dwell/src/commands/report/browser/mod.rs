//! The interactive view.

mod aids;
mod causes;
pub mod code;
mod draw;
pub mod live;
mod outline;
mod state;
mod terminal;

use std::process::ExitCode;

use anyhow::Context;
use dwell_analysis::report::View;

use self::state::Browser;
use self::terminal::{Input, Screen};
use super::plan::Report;

pub use self::aids::Aids;
pub use self::terminal::is_available;

/// Shows `views[first]` and runs until the user quits. `i` shows the warnings and the header.
pub(super) fn run<'a>(
    report: &'a Report<'a>,
    views: Vec<View>,
    first: usize,
    warnings: &[String],
    header: &str,
    aids: Aids<'a>,
) -> anyhow::Result<ExitCode> {
    let mut browser = Browser::new(report, views, first, about(warnings, header), aids, None);
    let mut screen = Screen::open().context("cannot use the terminal; --stdio prints text")?;
    loop {
        screen.draw(|frame| draw::draw(&mut browser, warnings.len(), frame))?;
        match screen.input()? {
            Input::Key(key) if !browser.press(key) => return Ok(ExitCode::SUCCESS),
            Input::Key(_) | Input::Redraw => {}
            Input::Stop(signal) => return Ok(ExitCode::from(128 + signal)),
        }
    }
}

fn about(warnings: &[String], header: &str) -> String {
    warnings.iter().map(|warning| format!("Warning: {warning}\n\n")).collect::<String>() + header
}
