//! What a recording says about itself and its machine.

use std::fs;

use dwell_format::Features;
use dwell_format::features::{ClockData, Group, bit};
use dwell_format::offcpu::Layout;
use dwell_format::tracepoint::TracingData;
use dwell_kernel::event::{EventSpec, Grouping, Sysfs};
use dwell_kernel::system;
use rustix::rand::{GetRandomFlags, getrandom};

use super::Remedies;
use crate::plan::Shape;
use crate::sources::Timekeeper;
use crate::{Clock, Error, Options};

/// What all files of one recording have in common.
#[derive(Clone, Default)]
pub struct Blueprint {
    /// The events as they were opened, each with its shape.
    pub sampled: Vec<(dwell_format::Event, Shape)>,
    pub features: Features,
    /// `None` if waits are not recorded.
    pub layout: Option<Layout>,
    pub zstd_level: Option<i32>,
    pub clock: Clock,
    pub remedies: Remedies,
}

impl Blueprint {
    /// For a file whose span begins at that time. The wall clock may have been set since the last.
    pub fn beginning_at(&self, clock_ns: u64) -> Self {
        let age = Timekeeper::new(self.clock).now().saturating_sub(clock_ns);
        let wall_ns = Timekeeper::new(Clock::Realtime).now().saturating_sub(age);
        let mut blueprint = self.clone();
        blueprint.features.set_clock_data(ClockData {
            clockid: self.clock.id(),
            wall_ns,
            clock_ns,
        });
        blueprint
    }
}

pub fn new_recording_id() -> Result<[u8; 16], Error> {
    let mut id = [0; 16];
    getrandom(&mut id, GetRandomFlags::empty())
        .map_err(|cause| Error::io("name the recording", cause.into()))?;
    Ok(id)
}

/// The features that are known at the start.
pub fn features(
    options: &Options,
    events: &[EventSpec],
    sysfs: &Sysfs,
    online: &[u32],
) -> Result<Features, Error> {
    let mut features = Features::default();
    describe_machine(&mut features, sysfs, online);
    features.set_string(bit::VERSION, concat!("dwell ", env!("CARGO_PKG_VERSION")));
    features.set_command_line(&options.command_line);
    features.set_word(bit::CLOCKID, Timekeeper::resolution());
    let (wall_ns, clock_ns) =
        (Timekeeper::new(Clock::Realtime).now(), Timekeeper::new(options.clock).now());
    features.set_clock_data(ClockData { clockid: options.clock.id(), wall_ns, clock_ns });

    let groups = groups(events);
    if !groups.is_empty() {
        features.set_groups(&groups);
    }
    let tracepoints = events.iter().filter_map(|event| event.tracepoint.as_ref());
    let mut names: Vec<_> =
        tracepoints.map(|point| (point.system.as_str(), point.name.as_str())).collect();
    names.sort_unstable();
    names.dedup();
    if !names.is_empty() {
        let data = TracingData::from_tracefs(&system::tracefs().unwrap_or_default(), names);
        let data = data.map_err(|cause| Error::io("record the tracepoints' formats", cause))?;
        features.set(bit::TRACING_DATA, data.encode());
    }
    Ok(features)
}

fn describe_machine(features: &mut Features, sysfs: &Sysfs, online: &[u32]) {
    let uname = rustix::system::uname();
    features.set_string(bit::HOSTNAME, &uname.nodename().to_string_lossy());
    features.set_string(bit::OSRELEASE, &uname.release().to_string_lossy());
    features.set_string(bit::ARCH, &uname.machine().to_string_lossy());

    let present = fs::read_to_string("/sys/devices/system/cpu/present").unwrap_or_default();
    let present = system::parse_cpu_list(present.trim()).unwrap_or_default();
    let available = present.iter().chain(online).max().map_or(0, |last| last + 1);
    features.set_cpu_counts(available, online.len() as u32);
    let memory = rustix::system::sysinfo();
    features.set_word(bit::TOTAL_MEM, memory.totalram as u64 * u64::from(memory.mem_unit) / 1024);

    let processor = first_processor();
    let property = |key: &str| {
        let mut pairs = processor.lines().filter_map(|line| line.split_once(':'));
        pairs.find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim())
    };
    if let Some(model) = property("model name") {
        features.set_string(bit::CPUDESC, model);
    }
    let id: Option<Vec<_>> =
        ["vendor_id", "cpu family", "model", "stepping"].into_iter().map(property).collect();
    if let Some(id) = id {
        features.set_string(bit::CPUID, &id.join(","));
    }
    let pmus: Vec<_> = sysfs.pmus().iter().map(|pmu| (pmu.kind, pmu.name.as_str())).collect();
    if !pmus.is_empty() {
        features.set_pmu_mappings(&pmus);
    }
}

/// The start of /proc/cpuinfo, which is slow to print whole on a large machine.
fn first_processor() -> String {
    use std::io::Read;
    let mut text = String::new();
    let _ =
        fs::File::open("/proc/cpuinfo").and_then(|file| file.take(1024).read_to_string(&mut text));
    text
}

fn groups(events: &[EventSpec]) -> Vec<Group> {
    let mut groups: Vec<Group> = Vec::new();
    for (index, event) in (0..).zip(events) {
        match (&event.grouping, groups.last_mut()) {
            (Grouping::Leader { name }, _) => {
                let name = name.clone().unwrap_or_else(|| "{anon_group}".into());
                groups.push(Group { name, leader: index, members: 1 });
            }
            (Grouping::Member, Some(group)) if group.leader + group.members == index => {
                group.members += 1
            }
            _ => {}
        }
    }
    groups.retain(|group| group.members > 1);
    groups
}
