//! What the programs are told of HotSpot.

use super::skel::TracerSkel;

pub struct Tables {}

impl Tables {
    pub(super) fn of(_skeleton: &TracerSkel) -> libbpf_rs::Result<Self> {
        Ok(Self {})
    }
}
