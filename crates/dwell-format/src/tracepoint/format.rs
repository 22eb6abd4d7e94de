//! One tracepoint's `format` file.

use super::digits::make_printable;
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
}

impl Format {
    /// Reads the text of `events/SYSTEM/NAME/format`.
    pub fn parse(system: &str, text: &[u8], abi: Abi) -> Result<Self, Error> {
        let text = String::from_utf8_lossy(text);
        let (head, _) = text.split_once("\nprint fmt:").unwrap_or((&text, ""));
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
            fields,
        })
    }

    /// Appends the payload `raw` as one line of printable text, without a newline.
    pub fn render(&self, raw: &[u8], _names: &dyn KernelNames, out: &mut Vec<u8>) {
        self.render_fields(raw, out);
    }

    /// Appends `name=value` for each of the tracepoint's own fields.
    pub fn render_fields(&self, raw: &[u8], out: &mut Vec<u8>) {
        let start = out.len();
        for field in self.fields.iter().filter(|field| !field.is_common()) {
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
