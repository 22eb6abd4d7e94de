//! How times are written. A relative one depends on the lines before it, which other workers are
//! still making, so it takes the place of the absolute one when the lines are delivered in order.

use std::ops::Range;

use super::text::{decimal, zero_padded};

const SECOND: u64 = 1_000_000_000;

#[derive(clap::Args)]
pub struct TimeArgs {
    /// Print times to the nanosecond
    #[arg(long)]
    pub ns: bool,
    /// Print each time since that of the first line
    #[arg(long)]
    reltime: bool,
    /// Print each time since that of the line before
    #[arg(long, conflicts_with = "reltime")]
    deltatime: bool,
}

impl TimeArgs {
    /// `None` if times are absolute.
    pub fn stopwatch(&self) -> Option<Stopwatch> {
        let (takes_laps, shows_nanoseconds) = (self.deltatime, self.ns);
        (self.reltime || takes_laps).then_some(Stopwatch {
            takes_laps,
            shows_nanoseconds,
            zero: None,
        })
    }
}

#[inline]
pub fn write_time(out: &mut Vec<u8>, time: u64, shows_nanoseconds: bool) {
    let nanoseconds = (time % SECOND) as u32;
    decimal(out, time / SECOND, 5);
    out.push(b'.');
    if shows_nanoseconds {
        zero_padded(out, nanoseconds, 9)
    } else {
        zero_padded(out, nanoseconds / 1000, 6)
    }
}

/// A time, and where it was written.
pub struct Stamp {
    pub time: u64,
    pub place: Range<usize>,
}

/// What a worker has printed. The stamps are noted only for a [`Stopwatch`].
#[derive(Default)]
pub struct Printed {
    pub text: Vec<u8>,
    pub stamps: Vec<Stamp>,
}

pub struct Stopwatch {
    takes_laps: bool,
    shows_nanoseconds: bool,
    zero: Option<u64>,
}

impl Stopwatch {
    /// Makes the times relative, and uses the stamps up.
    pub fn restamp(&mut self, printed: &mut Printed) {
        let (mut text, mut done) = (Vec::with_capacity(printed.text.len()), 0);
        // What was there before the recording began has the time 0, and keeps it.
        for Stamp { time, place } in printed.stamps.drain(..).filter(|stamp| stamp.time != 0) {
            text.extend_from_slice(&printed.text[done..place.start]);
            done = place.end;
            let (zero, start) = (*self.zero.get_or_insert(time), text.len());
            write_time(&mut text, time.abs_diff(zero), self.shows_nanoseconds);
            // A record can come out of order.
            if time < zero {
                match text[start..].iter().rposition(|&byte| byte == b' ') {
                    Some(last_space) => text[start + last_space] = b'-',
                    None => text.insert(start, b'-'),
                }
            }
            if self.takes_laps {
                self.zero = Some(time);
            }
        }
        text.extend_from_slice(&printed.text[done..]);
        printed.text = text;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn laps_pass_over_untimed_records_and_can_be_negative() {
        let mut stopwatch = Stopwatch { takes_laps: true, shows_nanoseconds: false, zero: None };
        let mut lap = |seconds: u64| {
            let time = seconds * SECOND;
            let mut text = b"<".to_vec();
            write_time(&mut text, time, false);
            let stamps = vec![Stamp { time, place: 1..text.len() }];
            text.push(b'>');
            let mut printed = Printed { text, stamps };
            stopwatch.restamp(&mut printed);
            String::from_utf8(printed.text).unwrap().replace(".000000", "")
        };
        let laps = [0, 900_000, 900_002, 0, 900_001, 1].map(&mut lap);
        assert_eq!(laps, ["<    0>", "<    0>", "<    2>", "<    0>", "<   -1>", "<-900000>"]);
    }
}
