//! Parsers for the values of `record`'s flags.

use std::time::Duration;

use dwell_format::offcpu::Layout;
use dwell_record::{CallGraph, Clock, Rate};

/// Each with its seconds.
pub const SHORT_UNITS: [(&str, f64); 5] =
    [("ns", 1e-9), ("us", 1e-6), ("µs", 1e-6), ("ms", 1e-3), ("s", 1.0)];
const LONG_UNITS: [(&str, f64); 3] = [("m", 60.0), ("h", 3600.0), ("d", 86400.0)];

pub fn time_in<'a>(
    text: &str,
    mut units: impl Iterator<Item = &'a (&'a str, f64)>,
) -> Option<Duration> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let (_, seconds) = units.find(|(name, _)| *name == unit)?;
    Duration::try_from_secs_f64(number.parse::<f64>().ok()? * seconds).ok()
}

pub fn time_or_zero(text: &str) -> Result<Duration, String> {
    time_in(text, SHORT_UNITS.iter().chain(&LONG_UNITS))
        .or((text == "0").then_some(Duration::ZERO))
        .ok_or_else(|| "expected a time with its unit, such as 100ms, 30s, 5m, 1h or 1d".to_owned())
}

pub fn time(text: &str) -> Result<Duration, String> {
    let time = time_or_zero(text)?;
    if time.is_zero() { Err("expected a time above 0".into()) } else { Ok(time) }
}

/// In bytes.
pub fn size(text: &str) -> Result<u64, String> {
    let bytes = dwell_symbols::parse_size(text).ok().filter(|&bytes| bytes > 0);
    bytes.ok_or_else(|| "expected a size such as 500K, 100M or 2G".to_owned())
}

pub fn frequency(text: &str) -> Result<Rate, String> {
    match text {
        "max" => Ok(Rate::Highest),
        _ => positive(text).map(Rate::Frequency).map_err(|problem| problem + ", or max"),
    }
}

pub fn period(text: &str) -> Result<Rate, String> {
    positive(text).map(Rate::Period)
}

fn positive(text: &str) -> Result<u64, String> {
    let number = text.parse::<i64>().ok().filter(|&number| number > 0);
    number.map(|number| number as u64).ok_or_else(|| "expected a positive whole number".into())
}

pub fn call_graph(text: &str) -> Result<CallGraph, String> {
    let (mode, size) = text.split_once(',').map_or((text, None), |(mode, size)| (mode, Some(size)));
    match (mode, size) {
        ("fp", None) => Ok(CallGraph::FramePointers { max_frames: None }),
        ("fp", Some(frames)) => match frames.parse() {
            Ok(frames @ 1..) => Ok(CallGraph::FramePointers { max_frames: Some(frames) }),
            _ => Err("expected a number of frames after 'fp,'".into()),
        },
        ("dwarf", None) => Ok(CallGraph::DWARF),
        ("dwarf", Some(size)) => {
            let most = CallGraph::MAX_STACK_BYTES;
            // 64K means as much as possible.
            match with_unit(size).or_else(|| size.parse().ok()) {
                Some(bytes @ 1..=65536) => {
                    Ok(CallGraph::Dwarf { stack_bytes: most.min(bytes as u32) })
                }
                _ => Err(format!("the stack size goes from 8 to {most} bytes")),
            }
        }
        _ => Err("expected fp, fp,FRAMES, dwarf or dwarf,BYTES".into()),
    }
}

/// A number of pages, or a size with a unit. As in perf, it is rounded up to a power of two.
pub fn ring_bytes(text: &str) -> Result<usize, String> {
    const MOST: usize = 1 << 30;
    let page = rustix::param::page_size();
    match with_unit(text).or_else(|| text.parse::<usize>().ok()?.checked_mul(page)) {
        Some(bytes @ 1..=MOST) => Ok(bytes.next_power_of_two().max(page)),
        _ => Err("expected a number of pages, or a size such as 8M, up to 1G".into()),
    }
}

fn with_unit(text: &str) -> Option<usize> {
    let (number, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let power = "BKMG".find(&unit.to_ascii_uppercase())?;
    number.parse::<usize>().ok()?.checked_mul(1 << (10 * power))
}

pub fn clock(text: &str) -> Result<Clock, String> {
    let name = text.to_ascii_lowercase();
    Ok(match name.strip_prefix("clock_").unwrap_or(&name) {
        "realtime" | "real" | "0" => Clock::Realtime,
        "monotonic" | "mono" | "1" => Clock::Monotonic,
        "monotonic_raw" | "raw" | "4" => Clock::MonotonicRaw,
        "boottime" | "boot" | "7" => Clock::Boottime,
        "tai" | "11" => Clock::Tai,
        _ => return Err("expected monotonic, monotonic_raw, realtime, boottime or tai".into()),
    })
}

pub fn off_cpu_layout(text: &str) -> Result<Layout, String> {
    match text {
        "plain" => Ok(Layout::Plain),
        "embedded" => Ok(Layout::Embedded),
        _ => Err("expected plain or embedded".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ring_sizes_are_pages_or_bytes() {
        let page = rustix::param::page_size();
        assert_eq!(ring_bytes("100"), Ok(128 * page));
        assert_eq!(ring_bytes("3m"), Ok(4 << 20));
        assert_eq!(ring_bytes("1B"), Ok(page));
        for bad in ["", "0", "M", "2G", "-1", "1é", "99999999999999999999"] {
            assert!(ring_bytes(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn call_graphs() {
        assert_eq!(call_graph("dwarf,64K"), Ok(CallGraph::Dwarf { stack_bytes: 65528 }));
        assert_eq!(call_graph("dwarf,4096"), Ok(CallGraph::Dwarf { stack_bytes: 4096 }));
        assert_eq!(call_graph("fp,32"), Ok(CallGraph::FramePointers { max_frames: Some(32) }));
        for bad in ["lbr", "dwarf,", "dwarf,0", "dwarf,70000", "fp,0"] {
            assert!(call_graph(bad).is_err(), "{bad}");
        }
    }
}
