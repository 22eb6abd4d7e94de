//! What the programs are told of CPython, and what they send. `bpf/python.h` is the other side.

use libbpf_rs::{MapCore, MapFlags, MapHandle};
use zerocopy::{FromBytes, IntoBytes};

use super::skel::TracerSkel;
use super::skel::types::{python_code, python_constant};
pub use super::skel::types::{
    python_layout as Layout, python_style as Style, python_thread as Thread,
};
use super::{Facts, Mark, Subject};
use crate::bpf;

/// The room for a name or a file in a message.
const TEXT_BYTES: usize = 1024;

/// `enum python_constant` explains these.
pub mod constants {
    use super::python_constant as of;

    pub const GLIBC_FIRST_VALUE: u64 = of::GLIBC_FIRST_VALUE.0 as u64;
    pub const GLIBC_LARGEST_THREAD: u64 = of::GLIBC_LARGEST_THREAD.0 as u64;
    pub const GLIBC_PLACES: u64 = of::GLIBC_PLACES.0 as u64;
    pub const MUSL_VALUES: u64 = of::MUSL_VALUES.0 as u64;
    pub const MUSL_THREAD: u64 = of::MUSL_THREAD.0 as u64;
    pub const KEYS_PER_LIBRARY: u64 = of::KEYS_PER_LIBRARY.0 as u64;
    pub const STATE_TO_INTERPRETER: u64 = of::STATE_TO_INTERPRETER.0 as u64;
    pub const GIL_BYTES: u64 = of::GIL_BYTES.0 as u64;
    pub const OWNED_BY_C: u8 = of::OWNED_BY_C.0 as u8;
    /// The number of the system call.
    pub const FUTEX: i64 = libc::SYS_futex;
}

pub struct Tables {
    layouts: MapHandle,
}

impl Tables {
    pub(super) fn of(skeleton: &TracerSkel) -> libbpf_rs::Result<Self> {
        Ok(Self { layouts: MapHandle::try_from(&skeleton.maps.python_layouts)? })
    }

    pub fn set_layout(&self, mark: Mark, layout: &Layout) -> Result<(), bpf::Error> {
        bpf::attempt("describe an interpreter", || {
            self.layouts.update(u32::from(mark.0).as_bytes(), layout.as_bytes(), MapFlags::ANY)
        })
    }
}

/// The start of an object, or nothing if its page was not resident.
#[derive(Clone, Copy, Debug, Default)]
pub struct Object<'a> {
    pub address: u64,
    pub bytes: &'a [u8],
}

/// What a code object refers to, as it was when a stack had it.
#[derive(Clone, Copy, Debug)]
pub struct Code<'a> {
    pub id: u64,
    pub mark: Mark,
    pub first_line: u32,
    pub name: Object<'a>,
    pub file: Object<'a>,
    pub lines: Object<'a>,
}

impl<'a> Code<'a> {
    pub fn of(facts: &'a Facts) -> Option<Self> {
        let bytes = Some(&facts.bytes).filter(|_| facts.subject == Subject::SUBJECT_PYTHON_CODE)?;
        let (python_code { id, addresses, sizes, first_line, mark }, objects) =
            python_code::read_from_prefix(bytes).ok()?;
        let [name, file, lines] = std::array::from_fn(|part| {
            let bytes =
                objects.get(part * TEXT_BYTES..).and_then(|it| it.get(..sizes[part] as usize));
            Object { address: addresses[part], bytes: bytes.unwrap_or_default() }
        });
        Some(Self { id, mark: Mark(mark as u8), first_line, name, file, lines })
    }
}

impl Thread {
    pub fn of(facts: &Facts) -> Option<Self> {
        Self::read_from_bytes(&facts.bytes)
            .ok()
            .filter(|_| facts.subject == Subject::SUBJECT_PYTHON_THREAD)
    }
}
