//! The frames of Python, Java and their like: words in a call chain, and the notes that name them.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::{Note, kind, put_little_endian};
use crate::TooShort;
use crate::cursor::Cursor;
use crate::text::printable;

const VERSION: u16 = 1;
/// With these bounds a frame fits one note.
const LONGEST_TEXT: usize = 400;
const MOST_PLACES: usize = 64;

const ID_BITS: u32 = 56;
/// The top bytes of the two kinds of word. No address has them.
const FREE: u64 = 0xd0;
const HOSTED: u64 = 0xd1;

/// A place in a function of a runtime's language. All text is printable.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    pub function: Arc<str>,
    /// Empty if it is unknown, as the lines are 0.
    pub file: Arc<str>,
    pub first_line: u32,
    pub line: u32,
}

impl Place {
    pub fn new(function: &[u8], file: &[u8], first_line: u32, line: u32) -> Self {
        let text = |bytes: &[u8]| {
            let text = printable(bytes);
            let fits = (0..=LONGEST_TEXT.min(text.len())).rfind(|&end| text.is_char_boundary(end));
            text[..fits.unwrap_or(0)].into()
        };
        Self { function: text(function), file: text(file), first_line, line }
    }

    /// For what is no function, such as `[GIL wait]`.
    pub fn label(text: &str) -> Self {
        Self::new(text.as_bytes(), b"", 0, 0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RuntimeFrame {
    /// A hash of the rest, so it holds across processes and recordings.
    id: u64,
    /// What stands for a binary, such as `[Python]`.
    pub runtime: Arc<str>,
    pub place: Place,
    /// The functions inlined there, innermost first.
    pub inlined: Vec<Place>,
}

impl std::hash::Hash for RuntimeFrame {
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.id);
    }
}

impl RuntimeFrame {
    pub fn new(runtime: &str, place: Place, mut inlined: Vec<Place>) -> Self {
        if inlined.len() >= MOST_PLACES {
            inlined.truncate(MOST_PLACES - 2);
            inlined.push(Place::label("[truncated]"));
        }
        let frame = Self { id: 0, runtime: runtime.into(), place, inlined };
        Self { id: xxh3_64(&frame.description()) >> (64 - ID_BITS), ..frame }
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    /// Its word in a call chain. A hosted frame stands for the native frame before it, or shares
    /// that with the hosted frames in between.
    pub fn word(&self, is_hosted: bool) -> u64 {
        (if is_hosted { HOSTED } else { FREE }) << ID_BITS | self.id
    }

    /// The id in a word that has the form of a frame's, and whether the frame is hosted.
    #[inline]
    pub fn split_word(word: u64) -> Option<(u64, bool)> {
        let tag = word >> ID_BITS;
        matches!(tag, FREE | HOSTED).then_some((word ^ tag << ID_BITS, tag == HOSTED))
    }

    fn description(&self) -> Vec<u8> {
        let put_text = |out: &mut Vec<u8>, text: &str| {
            out.extend((text.len() as u32).to_le_bytes());
            out.extend(text.as_bytes());
        };
        let mut out = Vec::new();
        put_text(&mut out, &self.runtime);
        out.extend((self.inlined.len() as u32).to_le_bytes());
        for place in std::iter::once(&self.place).chain(&self.inlined) {
            put_text(&mut out, &place.function);
            put_text(&mut out, &place.file);
            out.extend([place.first_line, place.line].map(u32::to_le_bytes).as_flattened());
        }
        out
    }

    /// Appends its note.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let mut payload = Vec::new();
        put_little_endian(&mut payload, &[self.id]);
        payload.extend(self.description());
        Note { kind: kind::RUNTIME_FRAME, version: VERSION, payload: &payload }.encode(out);
    }

    /// `None` for another note, or a later version.
    pub fn parse(note: Note<'_>) -> Result<Option<Self>, TooShort> {
        if (note.kind, note.version) != (kind::RUNTIME_FRAME, VERSION) {
            return Ok(None);
        }
        let fields = &mut note.fields();
        let (id, runtime, count) =
            (fields.u64()?, printable(fields.string()?).into(), fields.u32()?);
        let place = |fields: &mut Cursor| {
            Ok(Place::new(fields.string()?, fields.string()?, fields.u32()?, fields.u32()?))
        };
        let own = place(fields)?;
        let inlined = (0..count).map(|_| place(fields)).collect::<Result<_, _>>()?;
        Ok(Some(Self { id, runtime, place: own, inlined }))
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::record::Record;

    fn place() -> impl Strategy<Value = Place> {
        ("\\PC{0,200}", "\\PC{0,200}", any::<u32>(), any::<u32>()).prop_map(
            |(function, file, first, line)| {
                Place::new(function.as_bytes(), file.as_bytes(), first, line)
            },
        )
    }

    #[test]
    fn version_1_keeps_its_layout() {
        let payload =
            b"\x09\0\0\0\0\0\0\0\x01\0\0\0R\0\0\0\0\x01\0\0\0f\x04\0\0\0a.py\x02\0\0\0\x03\0\0\0";
        let frame = RuntimeFrame::parse(Note { kind: 7, version: 1, payload }).unwrap().unwrap();
        assert_eq!((&*frame.runtime, &frame.place), ("R", &Place::new(b"f", b"a.py", 2, 3)));
        assert_eq!([frame.word(false), frame.word(true)], [0xd0 << 56 | 9, 0xd1 << 56 | 9]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn a_frame_comes_back_and_a_cut_one_does_not(own in place(), inlined in vec(place(), 0..80), is_hosted: bool) {
            let (frame, mut record) = (RuntimeFrame::new("[Java]", own, inlined), Vec::new());
            frame.encode(&mut record);
            let note = Note::parse(Record::first(&record).unwrap()).unwrap().unwrap();
            prop_assert_eq!(RuntimeFrame::split_word(frame.word(is_hosted)), Some((frame.id(), is_hosted)));
            prop_assert_eq!(RuntimeFrame::parse(note).unwrap(), Some(frame));
            let payload = &note.payload[..note.payload.len() - 1];
            let cut = Note { payload, ..note };
            prop_assert!(RuntimeFrame::parse(cut).is_err());
        }
    }
}
