//! Finds out, while recording, whether a function is on the stack of a wait.

use std::time::{Duration, Instant};

use dwell_symbols::{Binary, Cache, Library, Options, Source};
use dwell_tasks::{Names, Space};
use hashbrown::HashMap;

use crate::stream::{Frame, Wait};

const MOST_VERDICTS: usize = 1 << 16;
/// A JIT's names are read again after the first time if an address has none, and after the second
/// in any case.
const JIT_AGES: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(60)];

pub struct Function {
    pub name: String,
    /// By a binary's serial and an offset.
    verdicts: HashMap<(u64, u64), bool>,
    /// A library reads a JIT's names once, so this one is replaced now and then.
    jits: (Library, Instant),
    options: Options,
}

impl Function {
    /// The cache has the names of JIT code, also those of a container.
    pub fn new(name: String, cache: Option<Cache>, recording_id: [u8; 16]) -> Self {
        let options = Options { cache, recording_id: Some(recording_id), ..Options::default() };
        let jits = (Library::new(options.clone()), Instant::now());
        Self { name, verdicts: HashMap::new(), jits, options }
    }

    pub fn is_on(&mut self, wait: &Wait, space: &Space, kernel: &Space) -> bool {
        let mut user = wait.user.iter().flat_map(|stack| stack.frames.iter().enumerate());
        let mut in_kernel = wait.kernel.iter().flat_map(|stack| &stack.frames);
        user.any(|(depth, frame)| match frame {
            // A caller is named by the instruction before its return address.
            &Frame::Native(address) => self.is_at(address.wrapping_sub((depth > 0).into()), space),
            Frame::Runtime { frame, .. } => {
                let mut places = frame.inlined.iter().chain([&frame.place]);
                places.any(|place| is_called(&place.function, &self.name))
            }
            _ => false,
        }) || in_kernel.any(|frame| matches!(*frame, Frame::Kernel(at) if self.is_at(at, kernel)))
    }

    fn is_at(&mut self, address: u64, space: &Space) -> bool {
        let Some(map) = space.map_at(address) else { return false };
        match (&map.image.names, &map.image.source) {
            (_, Some(source @ (Source::JitMap { .. } | Source::JitDump { .. }))) => {
                self.is_in_jit(source, address)
            }
            (Names::Binary(binary), source) => {
                let has_inlines = matches!(source, Some(Source::Elf { .. }));
                self.is_in(binary, address.wrapping_sub(map.bias), has_inlines)
            }
            (Names::Single(symbol), _) => is_called(&symbol.name, &self.name),
            (Names::None, _) => false,
        }
    }

    fn is_in(&mut self, binary: &Binary, offset: u64, has_inlines: bool) -> bool {
        if self.verdicts.len() >= MOST_VERDICTS {
            self.verdicts.clear();
        }
        let is_it = |name: &str| is_called(name, &self.name);
        *self.verdicts.entry((binary.serial(), offset)).or_insert_with(|| {
            binary.symbol(offset, 0).is_some_and(|symbol| is_it(&symbol.name))
                || has_inlines && binary.source(offset).inlined.iter().any(|it| is_it(&it.name))
        })
    }

    fn is_in_jit(&mut self, source: &Source, address: u64) -> bool {
        let look_up = |library: &Library| library.binary(source.clone()).symbol(address, 0);
        let mut symbol = look_up(&self.jits.0);
        if self.jits.1.elapsed() >= JIT_AGES[usize::from(symbol.is_some())] {
            self.jits = (Library::new(self.options.clone()), Instant::now());
            symbol = look_up(&self.jits.0);
        }
        symbol.is_some_and(|symbol| is_called(&symbol.name, &self.name))
    }
}

/// Whether `wanted` stands whole in `name`, which may add a class, a version or a source file.
/// The types of parameters do not count.
fn is_called(name: &str, wanted: &str) -> bool {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    name.match_indices(wanted).any(|(at, _)| {
        let (before, after) = (&name[..at], &name[at + wanted.len()..]);
        let is_nested =
            |[open, close]: [char; 2]| before.matches(open).count() > before.matches(close).count();
        !(before.ends_with(is_word)
            || after.starts_with(is_word)
            || is_nested(['(', ')'])
            || is_nested(['<', '>']))
    })
}

#[cfg(test)]
mod tests {
    use super::is_called;

    #[test]
    fn a_name_counts_with_its_decorations_and_not_as_part_of_another() {
        let same = ["get", "get.cold", "get@@V_2", "a::B::get(int)", "app.B.get", "JS:*get a.js:1"];
        for name in same {
            assert!(is_called(name, "get"), "{name}");
        }
        for name in ["forget", "get_all", "put(get const&)", "Box<get>::new", ""] {
            assert!(!is_called(name, "get"), "{name}");
        }
        assert!(is_called("a::B::get(int)", "B::get"));
    }
}
