//! One event as the user asked for it, and the fallbacks that get it open.

use dwell_format::Attr;
use dwell_format::attr::{field, flag};

use super::{EventFd, OpenError, Place, Tracepoint};

/// An event's place in a group. In a list, members directly follow their leader.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Grouping {
    #[default]
    Alone,
    Leader {
        name: Option<String>,
    },
    Member,
}

/// Terms such as `/period=1000/`, which override the recorder's options for one event.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SamplingTerms {
    pub period: Option<u64>,
    pub frequency: Option<u64>,
    /// `fp`, `dwarf`, `lbr` or `no`.
    pub call_graph: Option<String>,
    pub stack_size: Option<u32>,
    pub max_stack: Option<u16>,
    pub inherit: Option<bool>,
    pub time: Option<bool>,
}

/// A value that `stat` measures by other means than a perf event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    Duration,
    UserTime,
    SystemTime,
    ProgramRuns,
    ProgramRunTime,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct EventSpec {
    pub name: String,
    /// The name as typed, if it stands for this event on several instances of an uncore PMU.
    pub family: Option<String>,
    /// If set, `attr` means nothing.
    pub tool: Option<Tool>,
    pub attr: Attr,
    pub grouping: Grouping,
    /// The only CPUs on which the PMU opens it, for hybrid and uncore PMUs.
    pub cpus: Option<Vec<u32>>,
    /// It was named through the PMU of the cores, or of one kind of them.
    pub is_of_cores: bool,
    /// For a generic event that names its PMU, that PMU's own type and config for it. Before
    /// Linux 6.6, Arm's PMUs take only these.
    pub own_code: Option<(u32, u64)>,
    /// The PMU belongs to a package or a device, and cannot follow a thread.
    pub uncore: bool,
    pub filter: Option<String>,
    /// The unit of a count once it is multiplied by `scale`.
    pub unit: String,
    pub scale: f64,
    /// The value is a level, such as bytes in use, so differences between reads mean nothing.
    pub snapshot: bool,
    /// Every CPU of a package reads the same counter.
    pub per_package: bool,
    pub tracepoint: Option<Tracepoint>,
    pub sampling: SamplingTerms,
    /// `:S`: samples carry the counts of the group.
    pub sample_read: bool,
    /// `:W`: if the group does not open, its events may go alone.
    pub weak_group: bool,
    /// `:P`: as precise as the PMU allows.
    pub most_precise: bool,
    /// `:b`: count through shared counters.
    pub shared_counter: bool,
    /// `:u`, `:k` or `:h` was given, so no fallback may change the levels.
    pub chose_levels: bool,
    /// `:G` or `:H` was given.
    pub chose_guest_or_host: bool,
    /// Opening had to leave the kernel out: see [`super::user_only_notice`].
    pub fell_back_to_user: bool,
}

/// One `perf_event_open` call and its outcome.
pub struct OpenCall<'a> {
    pub name: &'a str,
    pub attr: &'a Attr,
    pub place: Place<'a>,
    pub leader: Option<&'a EventFd>,
    pub result: &'a Result<EventFd, OpenError>,
}

impl EventSpec {
    pub fn new(name: impl Into<String>, attr: Attr) -> Self {
        Self { name: name.into(), attr, scale: 1.0, ..Self::default() }
    }

    pub fn of_tool(name: &str, tool: Tool) -> Self {
        let unit = if tool == Tool::ProgramRuns { "" } else { "ns" };
        let attr = Attr { kind: u32::MAX, ..Attr::default() };
        Self { tool: Some(tool), unit: unit.to_owned(), ..Self::new(name, attr) }
    }

    /// Whether the event's PMU covers `cpu`.
    pub fn runs_on(&self, cpu: u32) -> bool {
        self.cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu))
    }

    /// Opens the event and sets its filter. Where the user left the choice open, it settles for
    /// less precision or for user space alone, and keeps that in `self` for later calls.
    pub fn open(&mut self, place: Place, leader: Option<&EventFd>) -> Result<EventFd, OpenError> {
        self.open_observed(place, leader, &mut |_| {})
    }

    /// [`Self::open`], showing each system call to `observe`.
    pub fn open_observed(
        &mut self,
        place: Place,
        leader: Option<&EventFd>,
        observe: &mut dyn FnMut(OpenCall),
    ) -> Result<EventFd, OpenError> {
        let name = self.name.clone();
        let mut call_once = |attr: &Attr| {
            let result = EventFd::open(attr, place, leader);
            observe(OpenCall { name: &name, attr, place, leader, result: &result });
            result
        };
        // `self.attr` stays generic, which is how metrics and readers know the event.
        let own_code = self.own_code;
        let mut call = |attr: &Attr| match (call_once(attr), own_code) {
            (Err(error), Some((kind, config))) if error.errno == libc::ENOENT => {
                call_once(&Attr { kind, config, ..attr.clone() })
            }
            (result, _) => result,
        };
        let opened = self.open_with_fallbacks(&mut call).and_then(|fd| {
            if let Some(filter) = &self.filter {
                fd.set_filter(filter).map_err(|error| OpenError::bad_filter(&error, filter))?;
            }
            Ok(fd)
        });
        opened.map_err(|mut error| {
            error.event = name;
            error
        })
    }

    fn open_with_fallbacks(
        &mut self,
        call: &mut dyn FnMut(&Attr) -> Result<EventFd, OpenError>,
    ) -> Result<EventFd, OpenError> {
        if self.tool.is_some() {
            return Err(OpenError::not_a_kernel_event());
        }
        let refusal = match self.open_nearest(self.attr.clone(), call) {
            Err(error) if error.is_denied() && self.may_drop_kernel() => error,
            result => return result,
        };
        let mut user_only = self.attr.clone();
        user_only.flags |= flag::EXCLUDE_KERNEL | flag::EXCLUDE_HV;
        user_only.set_flag(flag::EXCLUDE_CALLCHAIN_KERNEL, user_only.samples(field::CALLCHAIN));
        match self.open_nearest(user_only, call) {
            Ok(fd) => {
                self.add_modifier('u');
                self.fell_back_to_user = true;
                Ok(fd)
            }
            // The PMU cannot tell user space from the kernel, so the refusal is the real cause.
            Err(error) if error.errno == libc::EINVAL => Err(refusal),
            Err(error) => Err(error),
        }
    }

    /// Most tracepoints fire in the kernel, where a user-only event would count a believable 0.
    fn may_drop_kernel(&self) -> bool {
        let fires_in_user_space = |tracepoint: &Tracepoint| tracepoint.system == "syscalls";
        !self.chose_levels
            && !self.attr.has_flag(flag::EXCLUDE_KERNEL)
            && self.tracepoint.as_ref().is_none_or(fires_in_user_space)
    }

    /// Opens `attr` or the nearest form that the PMU takes, which becomes `self.attr`.
    fn open_nearest(
        &mut self,
        attr: Attr,
        call: &mut dyn FnMut(&Attr) -> Result<EventFd, OpenError>,
    ) -> Result<EventFd, OpenError> {
        let asked = (attr.flags & flag::PRECISE_IP) >> flag::PRECISE_IP_SHIFT;
        let least = if self.most_precise { 0 } else { asked };
        // Some PMUs insist on excluding guests, and others refuse to.
        let guest_changes: &[u64] =
            if self.chose_guest_or_host { &[0] } else { &[0, flag::EXCLUDE_GUEST] };
        let mut first_error = None;
        for precision in (least..=asked).rev() {
            for change in guest_changes {
                let flags = attr.flags & !flag::PRECISE_IP | precision << flag::PRECISE_IP_SHIFT;
                let variant = Attr { flags: flags ^ change, ..attr.clone() };
                match call(&variant) {
                    Ok(fd) => {
                        self.attr = variant;
                        return Ok(fd);
                    }
                    Err(error) if matches!(error.errno, libc::EINVAL | libc::EOPNOTSUPP) => {
                        first_error.get_or_insert(error);
                    }
                    Err(error) => return Err(error),
                }
            }
        }
        Err(first_error.expect("both loops run at least once"))
    }

    fn add_modifier(&mut self, modifier: char) {
        let own_colons = usize::from(self.tracepoint.is_some() || self.name.starts_with("mem:"));
        if !self.name.contains('/') && self.name.matches(':').count() <= own_colons {
            self.name.push(':');
        }
        self.name.push(modifier);
    }
}
