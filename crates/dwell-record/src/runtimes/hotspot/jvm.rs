//! One running JVM.

use std::io::ErrorKind;

use dwell_kernel::target::procfs;
use dwell_symbols::AddressSpace;
use dwell_tasks::Space;

use super::layout::{Layout, Unusable};
use super::names::Names;
use super::tables::Tables;
use super::threads::Threads;
use super::unloading::Unloading;
use crate::Clock;
use crate::runtimes::Remarks;
use crate::runtimes::memory::{Live, Memory};
use crate::sources::Timekeeper;

pub const SIGNATURE: &str = "gHotSpotVMStructs";

/// A JVM that has loaded its library.
pub struct Starting {
    memory: Live,
    tables: Tables,
}

pub struct Jvm {
    pub memory: Live,
    pub layout: Layout,
    pub names: Names,
    unloading: Unloading,
    tables: Tables,
    threads: Option<Threads>,
}

impl Starting {
    /// `address` is any in the library's code.
    pub fn open(pid: u32, space: &Space, address: u64) -> Result<Self, Unusable> {
        let refuse = |reason: &str| Unusable::ForGood(reason.into());
        if cfg!(not(target_arch = "x86_64")) {
            return Err(refuse("dwell reads HotSpot only on x86-64"));
        }
        let library = space.find(address).and_then(|(binary, offset)| {
            let exports = binary.exports()?;
            Some((address.wrapping_sub(exports.address_of(offset)?), exports))
        });
        let (bias, exports) = library.ok_or_else(|| refuse("the JVM's library cannot be read"))?;
        exports.find(SIGNATURE).ok_or_else(|| refuse("this JVM is not HotSpot"))?;
        let memory = Live::open(pid).map_err(|error| match error.kind() {
            ErrorKind::PermissionDenied => {
                refuse("the JVM's memory may not be read (run as root, or add CAP_SYS_PTRACE)")
            }
            _ => Unusable::ForNow,
        })?;
        let export = |name: &str| exports.find(name).map(|it| it.address.wrapping_add(bias));
        Ok(Self { tables: Tables::read(&memory, export).ok_or(Unusable::ForNow)?, memory })
    }

    pub fn layout(&self) -> Result<Layout, Unusable> {
        Layout::read(&self.memory, &self.tables)
    }

    pub fn finish(self, layout: Layout) -> Jvm {
        let Self { memory, tables } = self;
        let unloading = Unloading::new(&memory, &tables);
        Jvm { memory, layout, names: Names::default(), unloading, tables, threads: None }
    }
}

impl Jvm {
    pub fn is_running(&self) -> bool {
        self.memory.byte(self.layout.shape.interpreter.start).is_some()
    }

    /// The time since which none of its classes has been freed.
    pub fn quiet_since(&mut self) -> Option<u64> {
        self.unloading.quiet_since(&self.memory, || Timekeeper::new(Clock::Monotonic).now())
    }

    pub fn name_thread(
        &mut self,
        (pid, tid): (u32, u32),
        pointer: u64,
        time: u64,
        remarks: &mut Remarks,
    ) {
        const KEPT_BY_KERNEL: usize = 15;
        let Some(cut) = procfs::comm(tid).filter(|name| name.len() == KEPT_BY_KERNEL) else {
            return;
        };
        if self.threads.is_none() {
            self.threads = Threads::new(&self.memory, &self.tables, &self.layout);
        }
        if let Some(name) =
            self.threads.as_mut().and_then(|it| it.name(&self.memory, pointer, &cut))
        {
            remarks.name_thread(pid, tid, time, name.into());
        }
    }
}
