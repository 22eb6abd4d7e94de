//! Which CPUs there are, and where.

use std::{fs, io};

const CPU_DIRECTORY: &str = "/sys/devices/system/cpu";
/// Beyond any kernel's limit. It bounds what a list such as `0-4000000000` can allocate.
const MAX_CPU: u32 = 65_535;

#[derive(Debug, thiserror::Error)]
#[error("'{0}' is not a list of CPUs, such as 0,2-3")]
pub struct CpuListError(String);

/// The CPUs of a list such as `0,2-3`, sorted and without repeats.
pub fn parse_cpu_list(text: &str) -> Result<Vec<u32>, CpuListError> {
    let number = |digits: &str| digits.trim().parse().ok().filter(|&cpu: &u32| cpu <= MAX_CPU);
    let mut cpus = std::collections::BTreeSet::new();
    for part in text.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        match (number(first), number(last)) {
            (Some(first), Some(last)) if first <= last => cpus.extend(first..=last),
            _ => return Err(CpuListError(text.trim().to_owned())),
        }
    }
    Ok(cpus.into_iter().collect())
}

pub fn online_cpus() -> io::Result<Vec<u32>> {
    let path = format!("{CPU_DIRECTORY}/online");
    let text = fs::read_to_string(&path)
        .map_err(|error| io::Error::new(error.kind(), format!("cannot read {path}: {error}")))?;
    parse_cpu_list(&text).map_err(io::Error::other)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CpuLocation {
    pub socket: u32,
    pub die: u32,
    pub core: u32,
}

impl CpuLocation {
    /// A level that the kernel does not report is 0, except that the CPU is then its own core.
    pub fn of(cpu: u32) -> Self {
        let read = |name: &str| {
            let text = fs::read_to_string(format!("{CPU_DIRECTORY}/cpu{cpu}/topology/{name}"));
            text.ok()?.trim().parse().ok()
        };
        Self {
            socket: read("physical_package_id").unwrap_or(0),
            die: read("die_id").unwrap_or(0),
            core: read("core_id").unwrap_or(cpu),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_sorted_and_bad_ones_refused() {
        assert_eq!(parse_cpu_list("8,0-2,1\n").unwrap(), [0, 1, 2, 8]);
        for bad in ["", "1,", "3-1", "-1", "a", "0-4000000000"] {
            assert!(parse_cpu_list(bad).is_err(), "{bad}");
        }
    }
}
