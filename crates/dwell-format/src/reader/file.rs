//! The header, attrs and feature sections of a recording that is a file.

use std::fs::File;
use std::ops::Range;

use super::head::Head;
use super::window::read_at;
use crate::cursor::Cursor;
use crate::{Attr, Error, Event, Result, TooShort, preamble};

/// The header without the feature bits, as the oldest perf wrote it.
const SHORT_HEADER_SIZE: u64 = 72;
const HEADER_SIZE: u64 = 104;
const SECTION_SIZE: u64 = 16;
const MAX_ATTR_ENTRY: u64 = 4096;

pub(super) struct Layout {
    /// Within the file, whatever the header claims.
    pub data: Range<u64>,
    pub is_unfinished: bool,
    /// Whether `head` has a warning that records are missing.
    pub is_cut: bool,
}

struct Sections<'a> {
    file: &'a File,
    length: u64,
    swapped: bool,
}

#[derive(Clone, Copy)]
struct Section {
    offset: u64,
    size: u64,
}

impl Section {
    fn parse(fields: &mut Cursor<'_>) -> Result<Self, TooShort> {
        Ok(Self { offset: fields.u64()?, size: fields.u64()? })
    }

    fn end(self) -> u64 {
        self.offset.saturating_add(self.size)
    }
}

impl Sections<'_> {
    /// `None` if the file ends before the section does. The caller has bounded its size.
    fn read(&self, section: Section) -> Result<Option<Vec<u8>>> {
        if section.end() > self.length {
            return Ok(None);
        }
        let mut bytes = vec![0; section.size as usize];
        read_at(self.file, &mut bytes, section.offset)?;
        Ok(Some(bytes))
    }

    fn require(&self, section: Section, what: &str) -> Result<Vec<u8>> {
        let missing =
            || Error::damaged(section.offset, format_args!("the file ends before {what}"));
        self.read(section)?.ok_or_else(missing)
    }

    fn fields<'a>(&self, bytes: &'a [u8]) -> Cursor<'a> {
        Cursor::with_order(bytes, self.swapped)
    }
}

pub(super) fn read_head(
    file: &File,
    length: u64,
    header_size: u64,
    head: &mut Head,
) -> Result<Layout> {
    if header_size != SHORT_HEADER_SIZE && header_size < HEADER_SIZE {
        return Err(Error::damaged(8, format_args!("the header's size is {header_size}")));
    }
    let sections = Sections { file, length, swapped: head.swapped };
    let whole = Section { offset: 0, size: header_size.min(HEADER_SIZE) };
    let header = sections.require(whole, "its header does")?;
    let mut fields = sections.fields(&header[16..]);
    let mut parse =
        || Ok((fields.u64()?, Section::parse(&mut fields)?, Section::parse(&mut fields)?));
    let (entry_size, attrs, data) = parse().map_err(|cause: TooShort| Error::damaged(0, cause))?;
    read_events(&sections, attrs, entry_size, head)?;
    let has_preamble = read_preamble(&sections, attrs.end()..data.offset, head)?;

    let bits = feature_bits(&header[SHORT_HEADER_SIZE as usize..], head.swapped);
    let table = Section { offset: data.end(), size: SECTION_SIZE * bits.len() as u64 };
    let table_bytes = sections.read(table)?.unwrap_or_default();
    let mut entries = sections.fields(&table_bytes);
    // With no data size, a table is there only if the recording is truly empty.
    let is_table = Section::parse(&mut entries.clone())
        .is_ok_and(|first| (table.end()..=length).contains(&first.offset));
    let is_unfinished = data.size == 0 && !is_table;
    let is_cut = data.end() > length;
    let lost = if has_preamble {
        "some build ids"
    } else {
        "the event names, tracepoint formats and build ids"
    };
    if is_unfinished {
        head.warnings.push(format!(
            "the recording was never finished (its recorder was killed, ran out of disk or is \
             still running): its last moments are missing, and so are {lost}"
        ));
    } else if is_cut {
        head.warnings.push(format!(
            "the recording is cut short: the last {} of its {} bytes of records are missing, \
             and so are {lost}",
            (data.end() - length).min(data.size),
            data.size
        ));
    } else {
        let mut missing = 0;
        for &bit in &bits {
            match Section::parse(&mut entries).ok().filter(|section| section.end() <= length) {
                Some(section) => {
                    head.admit_feature(section.size)?;
                    head.add_feature(bit, sections.require(section, "a feature does")?);
                }
                None => missing += 1,
            }
        }
        if missing > 0 || bits.is_empty() && has_preamble {
            head.warnings.push(format!(
                "the recording is cut short after its records: all samples are there, but it may \
                 lack {lost}"
            ));
        }
    }
    let end = if is_unfinished { length } else { data.end().min(length) };
    Ok(Layout { data: data.offset.min(end)..end, is_unfinished, is_cut: is_unfinished || is_cut })
}

fn read_events(
    sections: &Sections<'_>,
    attrs: Section,
    entry_size: u64,
    head: &mut Head,
) -> Result<()> {
    if !(SECTION_SIZE..=MAX_ATTR_ENTRY).contains(&entry_size) {
        return Err(Error::damaged(16, format_args!("an attr's size is {entry_size}")));
    }
    for index in 0..attrs.size / entry_size {
        let offset = attrs.offset.saturating_add(index * entry_size);
        let entry =
            sections.require(Section { offset, size: entry_size }, "its list of events does")?;
        let (attr, ids) = entry.split_at((entry_size - SECTION_SIZE) as usize);
        let too_short =
            |TooShort| Error::damaged(offset, "an attr is shorter than any that perf wrote");
        let attr = Attr::parse(attr, head.swapped).map_err(too_short)?;
        let ids = Section::parse(&mut sections.fields(ids)).map_err(too_short)?;
        head.admit_event(ids.size / 8)?;
        let ids =
            if ids.size == 0 { Vec::new() } else { sections.require(ids, "an event's ids do")? };
        let mut ids = sections.fields(&ids);
        let ids = std::iter::from_fn(|| ids.u64().ok()).collect();
        head.events.push(Event { attr, ids, name: String::new() });
    }
    Ok(())
}

fn read_preamble(sections: &Sections<'_>, gap: Range<u64>, head: &mut Head) -> Result<bool> {
    let magic = Section { offset: gap.start, size: preamble::MAGIC.len() as u64 };
    if gap.end < magic.end() || sections.read(magic)?.as_deref() != Some(preamble::MAGIC) {
        return Ok(false);
    }
    let whole = Section { offset: gap.start, size: gap.end - gap.start };
    head.admit_feature(whole.size)?;
    let bytes = sections.require(whole, "its preamble does")?;
    for (bit, payload) in preamble::parse(&bytes, gap.start, head.swapped)? {
        head.add_feature(bit, payload.to_vec());
    }
    Ok(true)
}

/// The bitmap is in the writer's longs, whose width only the host name's bit gives away.
fn feature_bits(bitmap: &[u8], swapped: bool) -> Vec<u8> {
    let with_width = |width: usize| -> Vec<u8> {
        let byte = |index: usize| bitmap.get(if swapped { index ^ (width - 1) } else { index });
        (0..=u8::MAX)
            .filter(|bit| byte(usize::from(bit / 8)).is_some_and(|byte| byte >> (bit % 8) & 1 != 0))
            .collect()
    };
    let (wide, narrow) = (with_width(8), with_width(4));
    let has_host = |bits: &[u8]| bits.contains(&crate::features::bit::HOSTNAME);
    if has_host(&narrow) && !has_host(&wide) { narrow } else { wide }
}
