//! The tables of stacks, frames, functions and strings that all threads share, each numbered in
//! the order of first use.

use std::io::{self, Write};
use std::sync::Arc;

use dwell_analysis::Dso;
use dwell_format::text::hex;
use hashbrown::HashMap;
use serde_json::{Value, json};

use super::Category;
use super::calls::{CallId, Calls, PlaceId};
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
    pub calls: Arc<Calls>,
    /// By id in `calls`: its number plus one, or 0 while it has none.
    stack_numbers: Vec<u32>,
    place_numbers: HashMap<PlaceId, u32>,
    strings: Table<String>,
    /// With its name.
    libraries: Table<(Arc<Dso>, u32)>,
    /// The name of each file.
    sources: Table<u32>,
    /// The library and the name of each.
    symbols: Table<(u32, u32)>,
    functions: Table<Function>,
    places: Vec<Place>,
    /// The callers' stack and the innermost place of each.
    stacks: Vec<(Option<u32>, u32)>,
}

impl Stacks {
    pub fn text(&mut self, text: &str) -> u32 {
        self.strings.index_of(text)
    }

    /// `None` for the empty stack. Only the calls that are new cost anything.
    pub fn number(&mut self, mut call: CallId) -> Option<u32> {
        let known = |call: CallId| self.stack_numbers.get(call.0 as usize)?.checked_sub(1);
        let mut new = Vec::new();
        while known(call).is_none()
            && let Some((callers, place)) = self.calls.split(call)
        {
            new.push((std::mem::replace(&mut call, callers).0 as usize, place));
        }
        let mut number = known(call);
        for (index, place) in new.into_iter().rev() {
            let place = self.number_place(place);
            self.stacks.push((number.replace(self.stacks.len() as u32), place));
            self.stack_numbers.resize(self.stack_numbers.len().max(index + 1), 0);
            self.stack_numbers[index] = self.stacks.len() as u32;
        }
        number
    }

    fn number_place(&mut self, id: PlaceId) -> u32 {
        *self.place_numbers.entry(id).or_insert_with(|| {
            let (place, mut text) =
                (self.calls.place(id), |text: &str| self.strings.index_of(text));
            let library = (place.dso.as_ref())
                .map(|dso| self.libraries.index((dso.clone(), text(&dso.short_name))));
            let name = text(&place.function);
            let symbol = (library.zip(place.symbol.as_ref()))
                .map(|(library, name)| self.symbols.index((library, text(name))));
            let source = place.line.as_ref().map(|line| self.sources.index(text(&line.file)));
            self.places.push(Place {
                function: self.functions.index(Function { name, library, source }),
                category: place.category,
                line: place.line.as_ref().map(|line| line.line),
                inline_depth: place.inline_depth,
                symbol,
            });
            self.places.len() as u32 - 1
        })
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
        Columns::begin(out, "stackTable", &self.stacks)?
            .column("prefix", |stack| stack.0)?
            .column("frame", |stack| stack.1)?
            .end()?;
        Columns::begin(out, "frameTable", &self.places)?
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
