//! The frames of CPython.

use dwell_kernel::tracer::{Mark, python::Tables};
use dwell_symbols::Exports;

use super::{Draft, Remarks, Runtime};

pub struct Python {}

impl Python {
    pub fn new(_tables: Tables) -> Self {
        Self {}
    }
}

impl Runtime for Python {
    fn recognise(&mut self, _exports: &Exports, _remarks: &mut Remarks) -> Option<Mark> {
        None
    }

    fn name(&mut self, _draft: &mut Draft, _remarks: &mut Remarks) {}
}
