//! The frames of Java, from HotSpot's code cache and interpreter.

use dwell_kernel::tracer::{Mark, hotspot::Tables};
use dwell_symbols::Exports;

use super::{Draft, Remarks, Runtime};

pub struct Hotspot {}

impl Hotspot {
    pub fn new(_tables: Tables) -> Self {
        Self {}
    }
}

impl Runtime for Hotspot {
    fn recognise(&mut self, _exports: &Exports, _remarks: &mut Remarks) -> Option<Mark> {
        None
    }

    fn name(&mut self, _draft: &mut Draft, _remarks: &mut Remarks) {}
}
