//! The `dwell` command.

mod cli;
mod commands;
mod event_args;
mod reading;
mod target_args;
mod view_args;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use dwell_format::text::printable;

#[global_allocator]
static ALLOCATOR: dwell_kernel::allocator::Allocator = dwell_kernel::allocator::Allocator;

fn main() -> ExitCode {
    // Only this crate is compiled anew for the static binary, so the others cannot tell.
    if cfg!(target_feature = "crt-static") {
        dwell_kernel::name_service::confine();
    }
    match cli::parse().run() {
        Ok(status) => status,
        // The reader has what it wanted, as in `dwell script | head`.
        Err(error) if is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            notice(format_args!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

/// Prints a warning or an error. It may quote a recording, so it is made printable line by line.
fn notice(message: impl std::fmt::Display) {
    let mut text = String::from("dwell: ");
    for line in message.to_string().lines() {
        text.push_str(&printable(line.as_bytes()));
        text.push('\n');
    }
    // There is nowhere left to report a failure of stderr.
    let _ = std::io::stderr().write_all(text.as_bytes());
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error
        .chain()
        .filter_map(|cause| cause.downcast_ref::<std::io::Error>())
        .any(|cause| cause.kind() == ErrorKind::BrokenPipe)
}
