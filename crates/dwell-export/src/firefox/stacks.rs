//! The tables of stacks, frames, functions and strings that all threads share.

use std::io::{self, Write};
use std::sync::Arc;

use dwell_analysis::report::frame_labels;
use dwell_analysis::{Dso, Frame};
use dwell_format::text::hex;
use serde_json::{Value, json};

use super::Category;
use super::columns::Columns;
use crate::table::Table;

/// The format's type of resource for a native library.
const LIBRARY: u32 = 1;

#[derive(Clone, PartialEq, Eq, Hash)]
struct Function {
    name: u32,
    library: Option<u32>,
    source: Option<u32>,
}

/// One function's place in a stack.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Place {
    function: u32,
    category: Category,
    line: Option<u32>,
    inline_depth: u32,
    /// What the function was inlined into.
    symbol: Option<u32>,
}

#[derive(Default)]
pub struct Stacks {
    strings: Table<String>,
    /// With its name.
    libraries: Table<(Arc<Dso>, u32)>,
    /// The name of each file.
    sources: Table<u32>,
    /// The library and the name of each.
    symbols: Table<(u32, u32)>,
    functions: Table<Function>,
    places: Table<Place>,
    /// The callers' stack and the innermost place of each.
    stacks: Table<(Option<u32>, u32)>,
}

impl Stacks {
    pub fn text(&mut self, text: &str) -> u32 {
        self.strings.index_of(text)
    }

    /// `callers` with the functions of `frame` added.
    pub fn with_frame(&mut self, callers: Option<u32>, frame: &Frame) -> Option<u32> {
        let places = self.places_of(frame);
        self.with_places(callers, &places)
    }

    pub fn with_places(&mut self, callers: Option<u32>, places: &[u32]) -> Option<u32> {
        places.iter().fold(callers, |callers, &place| Some(self.stacks.index((callers, place))))
    }

    /// Outermost first.
    pub fn places_of(&mut self, frame: &Frame) -> Vec<u32> {
        let library_name = self.text(&frame.dso.short_name);
        let library = self.libraries.index((frame.dso.clone(), library_name));
        let category = if frame.is_kernel { Category::Kernel } else { Category::User };
        let lines = frame.inlined.iter().map(|inlined| &inlined.line).chain([&frame.line]);
        let (mut symbol, mut places) = (None, Vec::new());
        for ((name, line), inline_depth) in frame_labels(frame).rev().zip(lines.rev()).zip(0..) {
            let name = self.text(&name);
            if inline_depth == 0 && !frame.inlined.is_empty() {
                symbol = Some(self.symbols.index((library, name)));
            }
            let file = line.as_ref().map(|line| self.text(&line.file));
            let source = file.map(|file| self.sources.index(file));
            let function = self.functions.index(Function { name, library: Some(library), source });
            let line = line.as_ref().map(|line| line.line);
            places.push(self.places.index(Place {
                function,
                category,
                line,
                inline_depth,
                symbol,
            }));
        }
        places
    }

    /// `callers` with a frame added that is no code. Its category colours the timeline.
    pub fn with_label(&mut self, callers: Option<u32>, label: &str, category: Category) -> u32 {
        let name = self.text(label);
        let function = self.functions.index(Function { name, library: None, source: None });
        let place = Place { function, category, line: None, inline_depth: 0, symbol: None };
        let place = self.places.index(place);
        self.stacks.index((callers, place))
    }

    pub fn libraries(&self) -> Value {
        let libraries = self.libraries.values().iter().map(|(dso, _)| {
            json!({
                "name": *dso.short_name, "debugName": *dso.short_name,
                "path": *dso.path, "debugPath": *dso.path,
                "breakpadId": breakpad_id(&dso.build_id), "codeId": hex(&dso.build_id), "arch": null,
            })
        });
        libraries.collect()
    }

    /// Writes the members of the profile's `shared` object.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        out.write_all(br#""stringArray":"#)?;
        serde_json::to_writer(&mut *out, self.strings.values())?;
        Columns::begin(out, "stackTable", self.stacks.values())?
            .column("prefix", |stack| stack.0)?
            .column("frame", |stack| stack.1)?
            .end()?;
        Columns::begin(out, "frameTable", self.places.values())?
            .column("func", |place| place.function)?
            .column("category", |place| place.category as u32)?
            .column("subcategory", |_| 0)?
            .column("line", |place| place.line)?
            .column("inlineDepth", |place| place.inline_depth)?
            .column("nativeSymbol", |place| place.symbol)?
            .column("address", |_| -1)?
            .column("innerWindowID", |_| 0)?
            .column("column", |_| ())?
            .end()?;
        Columns::begin(out, "funcTable", self.functions.values())?
            .column("name", |function| function.name)?
            .column("resource", |function| function.library.map_or(-1, i64::from))?
            .column("source", |function| function.source)?
            .column("isJS", |_| false)?
            .column("relevantForJS", |_| false)?
            .column("lineNumber", |_| ())?
            .column("columnNumber", |_| ())?
            .end()?;
        let resources: Vec<_> = self.libraries.values().iter().zip(0..).collect();
        Columns::begin(out, "resourceTable", &resources)?
            .column("lib", |&(_, index)| index)?
            .column("name", |((_, name), _)| *name)?
            .column("type", |_| LIBRARY)?
            .column("host", |_| ())?
            .end()?;
        Columns::begin(out, "nativeSymbols", self.symbols.values())?
            .column("libIndex", |symbol| symbol.0)?
            .column("name", |symbol| symbol.1)?
            .column("address", |_| 0)?
            .column("functionSize", |_| ())?
            .end()?;
        Columns::begin(out, "sources", self.sources.values())?
            .column("filename", |&name| name)?
            .column("uuid", |_| ())?
            .end()
    }
}

/// The first 16 bytes of a build id read as a little-endian GUID, then an age of 0.
fn breakpad_id(build_id: &[u8]) -> String {
    let mut guid = build_id.to_vec();
    guid.resize(16, 0);
    [0..4, 4..6, 6..8].into_iter().for_each(|field| guid[field].reverse());
    hex(&guid).to_uppercase() + "0"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_breakpad_id_swaps_the_first_three_fields() {
        let build_id: Vec<u8> = (1..=20).collect();
        assert_eq!(breakpad_id(&build_id), "0403020106050807090A0B0C0D0E0F100");
    }
}
