//! Runs each parser on bytes that stand for a process's memory, a table of lines and a source file.

use dwell_kernel::tracer::Mark;
use dwell_kernel::tracer::python::Object;

use super::code::Code;
use super::outline::Outline;
use super::{builds, lines, live, objects};

pub fn fuzz(bytes: &[u8]) {
    let memory = Object { address: 0, bytes };
    Outline::of(&String::from_utf8_lossy(bytes)).qualified("f", 2);
    for layout in (9..).map_while(builds::layout_by_version) {
        lines::line_at(layout.minor, bytes, 1, bytes.len() as u32);
        objects::attribute(&memory, &layout, 64, "_name");
        let reader = live::Reader { memory: &memory, layout: &layout, mark: Mark::FIRST_PYTHON };
        for code in reader.read(0, Some(0)).unwrap_or_default().codes {
            Code::of(&code, &layout, || Some(memory)).map(|mut code| code.frame_at(2));
        }
    }
}
