//! What sysfs says about PMUs, and tracefs about tracepoints.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{fs, io};

use crate::system;

/// Where events are described: this machine, or a made-up tree. Files are read on demand.
#[derive(Debug)]
pub struct Sysfs {
    devices: PathBuf,
    online: PathBuf,
    tracefs: OnceLock<Option<PathBuf>>,
    pmus: OnceLock<Vec<Pmu>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tracepoint {
    pub system: String,
    pub name: String,
}

#[derive(Clone, Debug)]
pub struct Pmu {
    pub name: String,
    /// Its value for an attr's type.
    pub kind: u32,
    /// The CPUs on which its events open, if not all.
    pub cpus: Option<Vec<u32>>,
    /// It is the PMU of the CPU's cores, or of one kind of them.
    pub is_core: bool,
    directory: PathBuf,
}

impl Sysfs {
    pub fn host() -> Self {
        let devices = "/sys/bus/event_source/devices".into();
        let online = "/sys/devices/system/cpu/online".into();
        Self { devices, online, tracefs: OnceLock::new(), pmus: OnceLock::new() }
    }

    /// A tree with PMUs in `root/devices`, CPUs in `root/online` and tracepoints in `root/tracing/events`.
    pub fn at(root: &Path) -> Self {
        let tracefs = OnceLock::from(Some(root.join("tracing")));
        Self {
            devices: root.join("devices"),
            online: root.join("online"),
            tracefs,
            pmus: OnceLock::new(),
        }
    }

    /// Sorted by name.
    pub fn pmus(&self) -> &[Pmu] {
        self.pmus.get_or_init(|| {
            let names = file_names(&self.devices).unwrap_or_default();
            let mut pmus: Vec<_> =
                names.into_iter().filter_map(|name| Pmu::read(&self.devices, name)).collect();
            // On Arm the cores' PMU lists its CPUs even if they are all alike.
            let mut of_cores = pmus.iter_mut().filter(|pmu| pmu.is_core);
            if let (Some(only), None) = (of_cores.next(), of_cores.next()) {
                only.cpus.take_if(|cpus| self.are_all(cpus));
            }
            pmus
        })
    }

    fn are_all(&self, cpus: &[u32]) -> bool {
        let online = fs::read_to_string(&self.online).unwrap_or_default();
        system::parse_cpu_list(&online).is_ok_and(|all| all.iter().all(|cpu| cpus.contains(cpu)))
    }

    pub fn has_hardware_counters(&self) -> bool {
        self.pmus().iter().any(|pmu| pmu.is_core)
    }

    /// The text that describes a tracepoint's fields and how to print them.
    pub fn tracepoint_format(&self, tracepoint: &Tracepoint) -> io::Result<String> {
        self.tracepoint_file(tracepoint, "format")
    }

    pub(super) fn tracepoint_file(
        &self,
        tracepoint: &Tracepoint,
        file: &str,
    ) -> io::Result<String> {
        let path = self.events()?.join(&tracepoint.system).join(&tracepoint.name).join(file);
        let bytes = fs::read(&path).map_err(|error| unreadable(&path, &error))?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// The tracepoints of the systems that `wanted` accepts, sorted.
    pub fn tracepoints(&self, wanted: impl Fn(&str) -> bool) -> io::Result<Vec<Tracepoint>> {
        let events = self.events()?;
        let systems = file_names(&events).map_err(|error| unreadable(&events, &error))?;
        let mut found = Vec::new();
        for system in systems.into_iter().filter(|system| wanted(system)) {
            let directory = events.join(&system);
            let names = file_names(&directory).unwrap_or_default().into_iter();
            let names = names.filter(|name| directory.join(name).join("id").exists());
            found.extend(names.map(|name| Tracepoint { system: system.clone(), name }));
        }
        Ok(found)
    }

    fn events(&self) -> io::Result<PathBuf> {
        let tracefs = self.tracefs.get_or_init(system::tracefs).as_ref().ok_or_else(|| {
            io::Error::other(
                "tracepoints need tracefs, which is not mounted: \
                 as root, `mount -t tracefs tracefs /sys/kernel/tracing`",
            )
        })?;
        Ok(tracefs.join("events"))
    }
}

impl Pmu {
    fn read(devices: &Path, name: String) -> Option<Self> {
        let directory = devices.join(&name);
        let read = |file| fs::read_to_string(directory.join(file)).ok();
        let kind = read("type")?.trim().parse().ok()?;
        let core_cpus = read("cpus");
        let is_core = name == "cpu" || core_cpus.is_some();
        // The list is empty while all of the PMU's CPUs are offline.
        let cpus = core_cpus.or_else(|| read("cpumask"));
        let cpus = cpus.map(|list| system::parse_cpu_list(&list).unwrap_or_default());
        Some(Self { name, kind, cpus, is_core, directory })
    }

    /// The names of its events, sorted.
    pub fn event_names(&self) -> Vec<String> {
        let mut names = file_names(&self.directory.join("events")).unwrap_or_default();
        let properties = [".scale", ".unit", ".snapshot", ".per-pkg"];
        names.retain(|name| !properties.iter().any(|suffix| name.ends_with(suffix)));
        names
    }

    /// The names of the terms that it takes, sorted.
    pub fn term_names(&self) -> Vec<String> {
        file_names(&self.directory.join("format")).unwrap_or_default()
    }

    /// The terms that an event stands for; with a suffix such as `.unit`, that property.
    pub fn event_file(&self, name: &str) -> Option<String> {
        self.file("events", name)
    }

    /// The bits that a term sets, such as `config:0-7,32-35`.
    pub fn term_format(&self, term: &str) -> Option<String> {
        self.file("format", term)
    }

    fn file(&self, directory: &str, name: &str) -> Option<String> {
        let text = fs::read_to_string(self.directory.join(directory).join(name)).ok()?;
        Some(text.trim().to_owned())
    }
}

fn file_names(directory: &Path) -> io::Result<Vec<String>> {
    let entries = fs::read_dir(directory)?.flatten();
    let mut names: Vec<_> = entries.filter_map(|e| e.file_name().into_string().ok()).collect();
    names.sort();
    Ok(names)
}

fn unreadable(path: &Path, error: &io::Error) -> io::Error {
    let remedy = match error.kind() {
        io::ErrorKind::PermissionDenied => {
            "; tracepoints need root, or tracefs mounted for your group: \
             `mount -o remount,mode=750,gid=GROUP /sys/kernel/tracing`"
        }
        _ => "",
    };
    io::Error::new(error.kind(), format!("cannot read {}: {error}{remedy}", path.display()))
}
