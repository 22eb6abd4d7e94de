//! Where and when a recording was made.

use dwell_analysis::{Input, Session};
use dwell_format::features::{ClockData, bit};

use crate::subject;

pub struct Origin {
    pub host: Option<String>,
    /// What was recorded, where the recorder's command line shows it. After a pass, with its name.
    pub subject: Option<String>,
    clock: Option<ClockData>,
}

impl Origin {
    /// Of the first file.
    pub fn of(session: &Session) -> Self {
        Self::of_input(&session.inputs()[0], session)
    }

    pub(crate) fn of_input(input: &Input, session: &Session) -> Self {
        let features = &input.header.features;
        Self {
            host: features.string(bit::HOSTNAME),
            subject: subject::describe(&features.command_line(), |tid| session.thread_name(tid)),
            clock: features.clock_data(),
        }
    }

    /// A sample's time in nanoseconds since 1970, if the recording ties its clock to the date.
    pub(crate) fn wall_time(&self, time: u64) -> Option<i64> {
        let clock = self.clock?;
        (i128::from(clock.wall_ns) + i128::from(time) - i128::from(clock.clock_ns)).try_into().ok()
    }
}
