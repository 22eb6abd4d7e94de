//! The format's tables: objects with a length and one array for each column.

use std::io::{self, Write};

use serde_json::Value;

/// Writes a table straight out, since a JSON tree of every sample would be many times its size.
pub struct Columns<'a, T> {
    out: &'a mut dyn Write,
    rows: &'a [T],
}

impl<'a, T> Columns<'a, T> {
    /// Begins a further member of the object that is being written.
    pub fn begin(out: &'a mut dyn Write, name: &str, rows: &'a [T]) -> io::Result<Self> {
        write!(out, r#","{name}":{{"length":{}"#, rows.len())?;
        Ok(Self { out, rows })
    }

    pub fn member(self, name: &str, value: impl Into<Value>) -> io::Result<Self> {
        write!(self.out, r#","{name}":{}"#, value.into())?;
        Ok(self)
    }

    pub fn column<V: Into<Value>>(self, name: &str, cell: impl Fn(&T) -> V) -> io::Result<Self> {
        write!(self.out, r#","{name}":["#)?;
        for (index, row) in self.rows.iter().enumerate() {
            if index > 0 {
                self.out.write_all(b",")?;
            }
            serde_json::to_writer(&mut *self.out, &cell(row).into())?;
        }
        self.out.write_all(b"]")?;
        Ok(self)
    }

    pub fn end(self) -> io::Result<()> {
        self.out.write_all(b"}")
    }
}
