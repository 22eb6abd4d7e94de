//! The TRACING_DATA feature: copies of files from tracefs.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use super::field::read_unsigned;
use super::string::Constants;
use super::{Abi, Error, Format};

const SIGNATURE: &[u8] = b"\x17\x08\x44tracing";

/// The files that TRACING_DATA holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TracingData {
    pub abi: Abi,
    pub page_size: u32,
    pub header_page: Vec<u8>,
    pub header_event: Vec<u8>,
    /// Each tracepoint's system and `format` file.
    pub formats: Vec<(String, Vec<u8>)>,
    /// The kernel's constant strings, by address.
    pub printk_formats: Vec<u8>,
}

impl TracingData {
    /// These formats, as a kernel like this machine's would describe them.
    pub fn new(formats: Vec<(String, Vec<u8>)>) -> Self {
        Self {
            abi: Abi::NATIVE,
            page_size: rustix::param::page_size() as u32,
            header_page: b"\tfield: u64 timestamp;\toffset:0;\tsize:8;\tsigned:0;\n\
                \tfield: local_t commit;\toffset:8;\tsize:8;\tsigned:1;\n\
                \tfield: char data;\toffset:16;\tsize:4080;\tsigned:0;\n"
                .to_vec(),
            header_event: Vec::new(),
            formats,
            printk_formats: Vec::new(),
        }
    }

    /// Copies what these tracepoints, each a system and a name, need from a mounted tracefs.
    pub fn from_tracefs<'a>(
        tracefs: &Path,
        tracepoints: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> io::Result<Self> {
        let read = |name: &str| {
            let path = tracefs.join(name);
            fs::read(&path).map_err(|error| {
                io::Error::new(error.kind(), format!("cannot read {}: {error}", path.display()))
            })
        };
        let mut tracepoints: Vec<_> = tracepoints.into_iter().collect();
        tracepoints.sort_unstable();
        tracepoints.dedup();
        let mut data = Self::new(Vec::new());
        for (system, name) in tracepoints {
            data.formats
                .push((system.to_owned(), read(&format!("events/{system}/{name}/format"))?));
        }
        // Samples can be decoded without these three.
        data.header_page = read("events/header_page").unwrap_or(data.header_page);
        data.header_event = read("events/header_event").unwrap_or_default();
        data.printk_formats = read("printk_formats").unwrap_or_default();
        Ok(data)
    }

    /// The feature's payload.
    pub fn encode(&self) -> Vec<u8> {
        let number = |out: &mut Vec<u8>, value: usize, size: usize| {
            if self.abi.big_endian {
                out.extend_from_slice(&(value as u64).to_be_bytes()[8 - size..]);
            } else {
                out.extend_from_slice(&(value as u64).to_le_bytes()[..size]);
            }
        };
        let file = |out: &mut Vec<u8>, text: &[u8], length_size: usize| {
            number(out, text.len(), length_size);
            out.extend_from_slice(text);
        };
        let mut systems = BTreeMap::<&str, Vec<&[u8]>>::new();
        for (system, text) in &self.formats {
            systems.entry(system).or_default().push(text);
        }

        let mut out =
            [SIGNATURE, b"0.6\0", &[self.abi.big_endian.into(), self.abi.long_size]].concat();
        number(&mut out, self.page_size as usize, 4);
        out.extend_from_slice(b"header_page\0");
        file(&mut out, &self.header_page, 8);
        out.extend_from_slice(b"header_event\0");
        file(&mut out, &self.header_event, 8);
        let files = |out: &mut Vec<u8>, texts: &[&[u8]]| {
            number(out, texts.len(), 4);
            texts.iter().for_each(|text| file(out, text, 8));
        };
        files(&mut out, &systems.remove("ftrace").unwrap_or_default());
        number(&mut out, systems.len(), 4);
        for (system, texts) in systems {
            out.extend_from_slice(system.as_bytes());
            out.push(0);
            files(&mut out, &texts);
        }
        let (kallsyms, saved_cmdlines) = (b"", b"");
        file(&mut out, kallsyms, 4);
        file(&mut out, &self.printk_formats, 4);
        file(&mut out, saved_cmdlines, 8);
        out
    }

    pub fn decode(payload: &[u8]) -> Result<Self, Error> {
        let rest = payload.strip_prefix(SIGNATURE).ok_or(Error::Signature)?;
        let mut input = Input { rest, big_endian: false };
        input.name("the version")?;
        input.big_endian = input.number(1, "the header")? != 0;
        let long_size = input.number(1, "the header")? as u8;
        if !matches!(long_size, 4 | 8) {
            return Err(Error::LongSize(long_size));
        }
        let page_size = input.number(4, "the header")? as u32;
        input.name("header_page")?;
        let header_page = input.file(8, "header_page")?;
        input.name("header_event")?;
        let header_event = input.file(8, "header_event")?;
        let mut formats = Vec::new();
        input.formats("ftrace", &mut formats)?;
        for _ in 0..input.number(4, "the list of systems")? {
            let system = input.name("a system's name")?;
            input.formats(&String::from_utf8_lossy(system), &mut formats)?;
        }
        input.file(4, "kallsyms")?;
        let printk_formats = input.file(4, "printk_formats")?;
        let abi = Abi { big_endian: input.big_endian, long_size };
        Ok(Self { abi, page_size, header_page, header_event, formats, printk_formats })
    }
}

struct Input<'a> {
    rest: &'a [u8],
    big_endian: bool,
}

impl<'a> Input<'a> {
    fn take(&mut self, size: u64, what: &'static str) -> Result<&'a [u8], Error> {
        let size = usize::try_from(size).unwrap_or(usize::MAX);
        self.rest.split_off(..size).ok_or(Error::Cut(what))
    }

    fn number(&mut self, size: u64, what: &'static str) -> Result<u64, Error> {
        Ok(read_unsigned(self.take(size, what)?, self.big_endian))
    }

    fn name(&mut self, what: &'static str) -> Result<&'a [u8], Error> {
        let length = memchr::memchr(0, self.rest).ok_or(Error::Cut(what))?;
        if length > 255 {
            return Err(Error::Malformed("name"));
        }
        Ok(&self.take(length as u64 + 1, what)?[..length])
    }

    fn file(&mut self, length_size: u64, what: &'static str) -> Result<Vec<u8>, Error> {
        let length = self.number(length_size, what)?;
        Ok(self.take(length, what)?.to_vec())
    }

    fn formats(&mut self, system: &str, out: &mut Vec<(String, Vec<u8>)>) -> Result<(), Error> {
        for _ in 0..self.number(4, "a list of formats")? {
            // A tracepoint's id has 16 bits.
            if out.len() > usize::from(u16::MAX) {
                return Err(Error::Malformed("count"));
            }
            out.push((system.to_owned(), self.file(8, "a format")?));
        }
        Ok(())
    }
}

/// The tracepoints of one recording.
#[derive(Debug, Default)]
pub struct Formats {
    /// Sorted by id.
    formats: Vec<Format>,
}

impl Formats {
    /// Reads the payload of the TRACING_DATA feature or record. A format that is malformed is left
    /// out, so that the others stay usable.
    pub fn parse(payload: &[u8]) -> Result<Self, Error> {
        let data = TracingData::decode(payload)?;
        let parse = |(system, text): &(String, Vec<u8>)| Format::parse(system, text, data.abi).ok();
        let mut formats: Vec<_> = data.formats.iter().filter_map(parse).collect();
        let constants = Arc::new(Constants::parse(&data.printk_formats));
        formats.iter_mut().for_each(|format| format.constants = Arc::clone(&constants));
        formats.sort_by_key(|format| format.id);
        Ok(Self { formats })
    }

    /// The format of the tracepoint event with this `config`.
    pub fn get(&self, config: u64) -> Option<&Format> {
        let at = self.formats.binary_search_by_key(&config, |format| format.id).ok()?;
        Some(&self.formats[at])
    }

    pub fn iter(&self) -> impl Iterator<Item = &Format> {
        self.formats.iter()
    }
}
