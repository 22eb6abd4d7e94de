//! The format's tables: objects with a length and one array for each column.

use std::io::{self, Write};

use rayon::prelude::*;
use serde_json::Value;

/// How many cells one thread turns into text at a time.
const CELLS_AT_ONCE: usize = 8 << 10;

/// Writes a table straight out, since a JSON tree of every sample would be many times its size.
pub struct Columns<'a, T> {
    out: &'a mut dyn Write,
    rows: &'a [T],
}

impl<'a, T: Sync> Columns<'a, T> {
    /// Begins a further member of the object that is being written.
    pub fn begin(out: &'a mut dyn Write, name: &str, rows: &'a [T]) -> io::Result<Self> {
        write!(out, r#","{name}":{{"length":{}"#, rows.len())?;
        Ok(Self { out, rows })
    }

    pub fn member(self, name: &str, value: impl Into<Value>) -> io::Result<Self> {
        write!(self.out, r#","{name}":{}"#, value.into())?;
        Ok(self)
    }

    pub fn column<V: Into<Value>>(
        self,
        name: &str,
        cell: impl Fn(&T) -> V + Sync,
    ) -> io::Result<Self> {
        write!(self.out, r#","{name}":["#)?;
        let text = |rows: &[T]| {
            let mut text = Vec::new();
            for row in rows {
                text.push(b',');
                serde_json::to_writer(&mut text, &cell(row).into())?;
            }
            Ok(text)
        };
        let mut first_comma = 1;
        for rows in self.rows.chunks(4 * rayon::current_num_threads() * CELLS_AT_ONCE) {
            for text in rows.par_chunks(CELLS_AT_ONCE).map(text).collect::<io::Result<Vec<_>>>()? {
                self.out.write_all(&text[std::mem::take(&mut first_comma)..])?;
            }
        }
        self.out.write_all(b"]")?;
        Ok(self)
    }

    pub fn end(self) -> io::Result<()> {
        self.out.write_all(b"}")
    }
}
