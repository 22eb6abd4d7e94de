//! Where and when a recording was made.

use std::path::Path;

use dwell_analysis::Session;
use dwell_format::features::{ClockData, bit};
use dwell_format::offcpu::PLACEHOLDER_TIME;

pub struct Origin {
    pub host: Option<String>,
    /// The recorded command, where the recorder's command line shows it.
    pub command: Option<String>,
    /// The times of the first and the last sample, where the recording states them.
    pub(crate) span: Option<(u64, u64)>,
    clock: Option<ClockData>,
}

impl Origin {
    pub fn of(session: &Session) -> Self {
        let features = &session.header().features;
        Self {
            host: features.string(bit::HOSTNAME),
            command: command(&features.command_line()),
            span: features.sample_times().filter(|&(_, last)| last < PLACEHOLDER_TIME),
            clock: features.clock_data(),
        }
    }

    /// A sample's time in nanoseconds since 1970, if the recording ties its clock to the date.
    pub(crate) fn wall_time(&self, time: u64) -> Option<i64> {
        let clock = self.clock?;
        (i128::from(clock.wall_ns) + i128::from(time) - i128::from(clock.clock_ns)).try_into().ok()
    }
}

/// What follows `--`, with the program's directory left out.
fn command(words: &[String]) -> Option<String> {
    let mut words = words.iter().map(String::as_str).skip_while(|&word| word != "--").skip(1);
    let program = Path::new(words.next()?).file_name()?.to_str()?;
    Some([program].into_iter().chain(words).collect::<Vec<_>>().join(" "))
}
