//! `/tmp/perf-PID.map`: lines of `START SIZE NAME`, the numbers in hexadecimal.

use std::collections::BTreeMap;
use std::ops::Range;

use dwell_format::text::printable;

use crate::Symbol;

pub(crate) struct JitMap {
    text: Vec<u8>,
    /// What later lines left visible of each function, by start. No two overlap.
    pieces: BTreeMap<u64, Piece>,
    /// How many lines were unreadable, and the number of the first.
    skipped: Option<(usize, usize)>,
    is_torn: bool,
}

#[derive(Clone)]
struct Piece {
    end: u64,
    function_start: u64,
    name: Range<usize>,
}

impl JitMap {
    pub fn parse(text: Vec<u8>) -> Self {
        let mut map =
            Self { text: Vec::new(), pieces: BTreeMap::new(), skipped: None, is_torn: false };
        let mut next = if text.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
        let mut number = 0;
        while next < text.len() {
            let start = next;
            let length = memchr::memchr2(b'\n', b'\r', &text[start..]);
            let line =
                text[start..length.map_or(text.len(), |length| start + length)].trim_ascii_end();
            next = length.map_or(text.len(), |length| start + length + 1);
            next += usize::from(text[next - 1..].starts_with(b"\r\n"));
            number += 1;
            if line.is_empty() {
                continue;
            }
            map.is_torn = length.is_none();
            match parse_line(line) {
                Some((range, name)) => {
                    let name = start + line.len() - name.len()..start + line.len();
                    map.paint(
                        range.start,
                        Piece { end: range.end, function_start: range.start, name },
                    );
                }
                None if map.is_torn => {}
                None => map.skipped.get_or_insert((0, number)).0 += 1,
            }
        }
        Self { text, ..map }
    }

    fn paint(&mut self, start: u64, piece: Piece) {
        while let Some((&old_start, old)) = self.pieces.range(..piece.end).next_back()
            && old.end > start
        {
            let old = old.clone();
            self.pieces.remove(&old_start);
            if old.end > piece.end {
                self.pieces.insert(piece.end, old.clone());
            }
            if old_start < start {
                self.pieces.insert(old_start, Piece { end: start, ..old });
            }
        }
        self.pieces.insert(start, piece);
    }

    pub fn problem(&self) -> Option<String> {
        match self.skipped {
            Some((count, first)) => Some(format!(
                "has lines that are not `START SIZE NAME` in hexadecimal: {count} skipped, from line {first}"
            )),
            None => self.is_torn.then(|| "ends within a line, so its last name may be cut".into()),
        }
    }

    pub fn symbol(&self, address: u64) -> Option<Symbol> {
        let (_, piece) =
            self.pieces.range(..=address).next_back().filter(|(_, piece)| address < piece.end)?;
        Some(Symbol {
            name: printable(&self.text[piece.name.clone()]).into(),
            start: piece.function_start,
        })
    }
}

fn parse_line(line: &[u8]) -> Option<(Range<u64>, &[u8])> {
    let (start, rest) = number(line.trim_ascii_start())?;
    let (size, name) = number(rest)?;
    Some((start..start.checked_add(size.max(1))?, name))
}

/// A number and what follows the blanks after it. Without a blank the number may be cut short.
fn number(text: &[u8]) -> Option<(u64, &[u8])> {
    let (word, rest) = text.split_at(text.iter().position(u8::is_ascii_whitespace)?);
    let digits = word.strip_prefix(b"0x").or(word.strip_prefix(b"0X")).unwrap_or(word);
    let value = u64::from_str_radix(std::str::from_utf8(digits).ok()?, 16).ok()?;
    Some((value, rest.trim_ascii_start()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn name(map: &JitMap, address: u64) -> String {
        map.symbol(address).map(|symbol| symbol.name.to_string()).unwrap_or_default()
    }

    #[test]
    fn every_spelling_gives_the_same_names() {
        for text in [
            "1000 20 JS:*run a.js:1\n2a00 1f b\n",
            "0x1000 0x20 JS:*run a.js:1\r\n0X2A00 0X1F b\r\n",
            "\u{feff}0000000000001000\t20\tJS:*run a.js:1 \n\n  2a00  1f  b\n",
            "1000 20 JS:*run a.js:1\r2a00 1f b\r",
        ] {
            let map = JitMap::parse(text.into());
            let names = [0x101f, 0x1020, 0x2a00].map(|address| name(&map, address));
            assert_eq!(names, ["JS:*run a.js:1", "", "b"], "{text:?}");
            assert_eq!(map.problem(), None);
        }
    }

    #[test]
    fn a_torn_line_counts_only_when_its_numbers_are_whole() {
        for (last, expected) in [("1000 2", "old"), ("1000 20 ", "old"), ("1000 20 ne", "ne")] {
            let map = JitMap::parse(format!("1000 20 old\n{last}").into());
            assert_eq!(name(&map, 0x1000), expected);
            assert!(map.problem().unwrap().contains("ends within a line"));
        }
    }

    #[test]
    fn unreadable_lines_are_counted() {
        let map =
            JitMap::parse("1000 20 a\r\nnonsense here too\r\nffffffffffffffff 9 b\r\n".into());
        assert_eq!(name(&map, 0x1000), "a");
        assert!(map.problem().unwrap().ends_with("2 skipped, from line 2"));
    }

    proptest! {
        #[test]
        fn the_later_line_wins(lines in prop::collection::vec((0..60u64, 1..30u64), 0..12)) {
            let numbered = || lines.iter().enumerate();
            let text: String = numbered().map(|(n, (start, size))| format!("{start:x} {size:x} f{n}\n")).collect();
            let map = JitMap::parse(text.into());
            for address in 0..90 {
                let last = numbered().rfind(|&(_, &(start, size))| (start..start + size).contains(&address));
                let expected = last.map(|(n, &(start, _))| Symbol { name: format!("f{n}").into(), start });
                prop_assert_eq!(map.symbol(address), expected);
            }
        }
    }
}
