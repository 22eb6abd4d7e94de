//! One tracepoint's `format` file.

use std::sync::Arc;

use super::digits::make_printable;
use super::number::Payload;
use super::printer::{MAX_LINE, Printer};
use super::string::Constants;
use super::{Abi, Error, Field, KernelNames};

/// The kernel's widest tracepoints have a few dozen.
const MAX_FIELDS: usize = 1024;

#[derive(Debug)]
pub struct Format {
    /// The `config` of the events that record it.
    pub id: u64,
    pub system: String,
    pub name: String,
    /// The common fields, then its own.
    pub fields: Vec<Field>,
    abi: Abi,
    printer: Option<Printer>,
    pub(super) constants: Arc<Constants>,
}

impl Format {
    /// Reads the text of `events/SYSTEM/NAME/format`.
    pub fn parse(system: &str, text: &[u8], abi: Abi) -> Result<Self, Error> {
        let text = String::from_utf8_lossy(text);
        let (head, print_fmt) = text.split_once("\nprint fmt:").unwrap_or((&text, ""));
        let (mut name, mut id, mut fields) = (None, None, Vec::new());
        for (key, value) in head.lines().filter_map(|line| line.trim_start().split_once(':')) {
            match key {
                "name" => name = Some(value.trim().to_owned()),
                "ID" => id = value.trim().parse().ok(),
                "field" | "field special" => {
                    let field = Field::parse(value, abi).filter(|_| fields.len() < MAX_FIELDS);
                    fields.push(field.ok_or(Error::Malformed("field"))?);
                }
                _ => {}
            }
        }
        Ok(Self {
            id: id.ok_or(Error::Malformed("ID"))?,
            system: system.to_owned(),
            name: name.ok_or(Error::Malformed("name"))?,
            printer: Printer::compile(print_fmt, &fields, abi),
            fields,
            abi,
            constants: Arc::default(),
        })
    }

    /// Appends the payload `raw` as one line of printable text, without a newline: by the
    /// tracepoint's `print fmt` where that can be evaluated, and otherwise field by field.
    pub fn render(&self, raw: &[u8], names: &dyn KernelNames, out: &mut Vec<u8>) {
        let (start, payload) = (out.len(), Payload { raw, fields: &self.fields, abi: self.abi });
        let print = |printer: &Printer| printer.write(&payload, &self.constants, names, out);
        if self.printer.as_ref().and_then(print).is_none() {
            out.truncate(start);
            self.render_fields(raw, out);
        }
    }

    /// Appends `name=value` for each of the tracepoint's own fields.
    pub fn render_fields(&self, raw: &[u8], out: &mut Vec<u8>) {
        let start = out.len();
        for field in self.fields.iter().filter(|field| !field.is_common()) {
            if out.len() - start > MAX_LINE {
                out.extend_from_slice(b" ...");
                break;
            }
            if out.len() > start {
                out.push(b' ');
            }
            out.extend_from_slice(field.name.as_bytes());
            out.push(b'=');
            field.render(raw, out);
        }
        make_printable(start, out);
    }
}
