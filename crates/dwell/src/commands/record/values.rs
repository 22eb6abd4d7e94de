//! Parsers for the values of `record`'s flags.

use dwell_format::offcpu::Layout;
use dwell_record::{CallGraph, Clock, Rate};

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
