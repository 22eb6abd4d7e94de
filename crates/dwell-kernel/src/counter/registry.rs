//! How commands find each other's counters.
//!
//! An event's counters live in a BPF array with one for each CPU. Nothing is pinned: the array
//! and its counters last exactly as long as some command holds them. A symbolic link, named after
//! the event, gives the array's id, and is simply replaced once that id is dead.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::Path;
use std::rc::Rc;

use dwell_format::Attr;
use libbpf_rs::libbpf_sys::{BPF_F_PRESERVE_ELEMS, bpf_map_create_opts};
use libbpf_rs::{MapCore, MapFlags, MapHandle, MapType};
use rustix::fs::{FlockOperation, flock};
use rustix::io::retry_on_intr;

use super::{Error, Observer, helper, open_counter};
use crate::event::{EventSpec, Place};
use crate::{bpf, system};

const PARENT: &str = "/run/dwell";
/// The version covers the names below and the layout of the arrays.
const DIRECTORY: &str = "/run/dwell/shared-counters-v1";

/// Held while a command looks for arrays and adds those that are missing.
pub struct Registry {
    _lock: File,
}

impl Registry {
    pub fn lock() -> Result<Self, Error> {
        let lock = || {
            fs::create_dir_all(PARENT)?;
            DirBuilder::new().recursive(true).mode(0o700).create(DIRECTORY)?;
            let directory = File::open(DIRECTORY)?;
            retry_on_intr(|| flock(&directory, FlockOperation::LockExclusive))?;
            Ok(Self { _lock: directory })
        };
        lock().map_err(Error::io(format!("lock {DIRECTORY}")))
    }

    /// The event's array, which is made and filled if no command holds one. The inner error says
    /// why the event is not supported.
    pub fn counters(
        &self,
        spec: &EventSpec,
        observe: Observer,
    ) -> Result<Result<MapHandle, Rc<str>>, Error> {
        let key = key(spec);
        let link = Path::new(DIRECTORY).join(&key);
        let name = array_name(&key);
        if let Some(array) = find(&link, &name) {
            return Ok(Ok(array));
        }
        let array = bpf::attempt("create an array of shared counters", || create_array(&name))?;
        let mut spec = spec.clone();
        helper::adapt(&mut spec);
        for cpu in system::online_cpus().map_err(Error::io("list the CPUs"))? {
            if !spec.runs_on(cpu) {
                continue;
            }
            let fd = match open_counter(&mut spec, Place::Cpu(cpu), None, observe)? {
                Ok(fd) => fd,
                Err(reason) => return Ok(Err(reason)),
            };
            fd.enable().map_err(Error::io("start a counter"))?;
            let value = fd.as_fd().as_raw_fd().to_ne_bytes();
            let store = || array.update(&cpu.to_ne_bytes(), &value, MapFlags::ANY);
            bpf::attempt("share a counter", store)?;
        }
        let id = bpf::attempt("inspect an array", || array.info())?.info.id;
        publish(&link, id).map_err(Error::io(format!("write {}", link.display())))?;
        Ok(Ok(array))
    }
}

/// Equal for events that can use the same counters.
pub fn key(spec: &EventSpec) -> String {
    let mut identity = spec.attr.to_bytes(Attr::FULL_SIZE);
    identity.extend(spec.filter.iter().flat_map(|filter| filter.bytes()));
    format!("{:032x}", xxhash_rust::xxh3::xxh3_128(&identity))
}

/// Tells the array from a stranger that has been given a dead one's id. It fits in 15 bytes.
fn array_name(key: &str) -> String {
    format!("dwell1_{}", &key[..8])
}

fn find(link: &Path, name: &str) -> Option<MapHandle> {
    let id = fs::read_link(link).ok()?.to_str()?.parse().ok()?;
    let array = MapHandle::from_map_id(id).ok()?;
    (array.map_type() == MapType::PerfEventArray && array.name() == name).then_some(array)
}

fn create_array(name: &str) -> libbpf_rs::Result<MapHandle> {
    let options = bpf_map_create_opts {
        sz: size_of::<bpf_map_create_opts>() as _,
        // Otherwise the kernel would empty the array when the command that filled it ends.
        map_flags: BPF_F_PRESERVE_ELEMS,
        ..Default::default()
    };
    let cpu_count = libbpf_rs::num_possible_cpus()? as u32;
    MapHandle::create(MapType::PerfEventArray, Some(name), 4, 4, cpu_count, &options)
}

fn publish(link: &Path, id: u32) -> io::Result<()> {
    match fs::remove_file(link) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => symlink(id.to_string(), link),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::{Sysfs, parse};

    /// Commands of different releases meet through these names.
    #[test]
    fn the_names_of_version_1_stand() {
        let specs = parse("cpu-clock,cpu-clock/name=x/b,cpu-clock:u", &Sysfs::host()).unwrap();
        assert_eq!(key(&specs[0]), "55087a78a77bff0dc92c6c4387481873");
        assert_eq!(array_name(&key(&specs[0])), "dwell1_55087a78");
        assert_eq!(key(&specs[0]), key(&specs[1]));
        assert_ne!(key(&specs[0]), key(&specs[2]));
    }
}
