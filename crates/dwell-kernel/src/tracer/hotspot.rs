//! What the programs are told of HotSpot. `bpf/hotspot_jvm.h` explains each type.

use libbpf_rs::{MapCore, MapFlags, MapHandle};
use zerocopy::IntoBytes;

use super::skel::TracerSkel;
pub use super::skel::types::{
    hotspot_heap as Heap, hotspot_hint as JavaHint, hotspot_jvm as Shape, hotspot_range as Range,
    hotspot_state as State, hotspot_subject as JavaSubject,
};
use crate::bpf;

impl Range {
    pub fn contains(&self, address: u64) -> bool {
        (self.start..self.end).contains(&address)
    }
}

pub struct Tables {
    jvms: MapHandle,
}

impl Tables {
    pub(super) fn of(skeleton: &TracerSkel) -> libbpf_rs::Result<Self> {
        Ok(Self { jvms: MapHandle::try_from(&skeleton.maps.jvms)? })
    }

    /// Answers the walker's question about a process.
    pub fn describe(&self, image: u64, state: State, shape: Shape) -> Result<(), bpf::Error> {
        let shape = Shape { state: state.0 as u16, ..shape };
        bpf::attempt("describe a JVM", || {
            self.jvms.update(image.as_bytes(), shape.as_bytes(), MapFlags::ANY)
        })
    }
}
