//! The runtime's `moduledata`: where a binary's table and code are. No symbol leads to it in a
//! stripped file, so it is known by its shape.

use std::ops::Range;

use super::u64_at;

/// It begins with the address of the table, and then has a slice for each of these parts of it:
/// names, units, files, values and functions.
const PARTS: usize = 5;
/// The first part follows the table's header.
const LONGEST_HEADER: u64 = 256;
/// These count in words.
const FIRST_ADDRESS: usize = 20;
const LAST_ADDRESS: usize = 21;
const TEXT: usize = 22;
/// `gofunc` is one of these. Releases add fields before it, and keep the table's version.
const FUNCTION_DATA: Range<usize> = 36..48;

pub(super) struct Module {
    pub table: Range<u64>,
    /// What the table's addresses count from.
    pub text: u64,
    /// From the first function to the end of the last.
    pub code: Range<u64>,
    /// One of them is what the places of the functions' data count from.
    pub data_bases: Vec<u64>,
}

impl Module {
    /// The first in a section of data.
    pub fn find(data: &[u8]) -> Option<Self> {
        (0..data.len()).step_by(8).find_map(|offset| Self::parse(&data[offset..]))
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let word = |index: usize| u64_at(bytes, index * 8);
        let start = word(0)?;
        if !(1..=LONGEST_HEADER).contains(&word(1)?.wrapping_sub(start)) {
            return None;
        }
        let (mut previous, mut end) = (start, start);
        for part in (1..).step_by(3).take(PARTS) {
            let (address, length, capacity) = (word(part)?, word(part + 1)?, word(part + 2)?);
            if address <= previous || length == 0 || length != capacity {
                return None;
            }
            (previous, end) = (address, address.checked_add(length)?);
        }
        let (text, code) = (word(TEXT)?, word(FIRST_ADDRESS)?..word(LAST_ADDRESS)?);
        let data_bases = FUNCTION_DATA.filter_map(word).collect();
        (text <= code.start && !code.is_empty()).then_some(Self {
            table: start..end,
            text,
            code,
            data_bases,
        })
    }
}
