//! The text of frames, made once for each.

use dwell_analysis::{Frame, FrameId, SourceLine, Stack};

use super::fields::{Field, Fields};
use super::text::{decimal, hex};

/// Over all workers. Each makes its texts anew when they grow past its share.
pub const MOST_TEXT: usize = 64 << 20;

/// The lines of every frame seen so far, for one choice of fields.
pub struct FrameLines {
    pub fields: Fields,
    room: usize,
    /// By frame id. Empty until it is made.
    spans: Vec<(u32, u32)>,
    text: Vec<u8>,
    /// The last stack, outermost first: each frame, and the length of the lines from it outwards.
    last: Vec<(FrameId, usize)>,
    /// Ends with the lines of that stack.
    last_text: Vec<u8>,
}

impl FrameLines {
    pub fn new(fields: Fields, room: usize) -> Self {
        let (spans, text, last, last_text) = Default::default();
        Self { fields, room, spans, text, last, last_text }
    }

    /// A stack mostly has the callers of the one before, whose lines are already in one piece.
    #[inline]
    pub fn write(&mut self, stack: Stack<'_>, out: &mut Vec<u8>) {
        let outermost_first = stack.ids.iter().rev();
        let shared = outermost_first.clone().zip(&self.last).take_while(|(id, it)| **id == it.0);
        self.last.truncate(shared.count());
        let mut length = self.last.last().map_or(0, |&(_, length)| length);
        for &id in outermost_first.skip(self.last.len()) {
            let (start, end) = match self.spans.get(id.0 as usize) {
                Some(&span) if span.1 != 0 => span,
                _ => self.make(id.0 as usize, stack.frame(id)),
            };
            let lines = &self.text[start as usize..end as usize];
            length += lines.len();
            if length > self.last_text.len() {
                self.last_text.splice(..0, std::iter::repeat_n(0, length));
            }
            let at = self.last_text.len() - length;
            self.last_text[at..][..lines.len()].copy_from_slice(lines);
            self.last.push((id, length));
        }
        out.extend_from_slice(&self.last_text[self.last_text.len() - length..]);
    }

    #[cold]
    fn make(&mut self, index: usize, frame: &Frame) -> (u32, u32) {
        if self.text.len() > self.room {
            self.text.clear();
            self.spans.clear();
        }
        let (start, fields, out) = (self.text.len(), self.fields, &mut self.text);
        let inlined = frame.inlined.iter().map(Some);
        for inlined in inlined.chain([None]) {
            out.push(b'\t');
            if fields.has(Field::Ip) {
                hex(out, frame.offset, 16);
            }
            match inlined {
                Some(inlined) => {
                    write_symbol(frame, Some(&inlined.name), fields, out);
                    write_line(inlined.line.as_ref(), fields, out);
                    out.extend_from_slice(b" (inlined)");
                }
                None => write_place(frame, frame.line.as_ref(), fields, out),
            }
            out.push(b'\n');
        }
        self.spans.resize(self.spans.len().max(index + 1), (0, 0));
        self.spans[index] = (start as u32, self.text.len() as u32);
        self.spans[index]
    }
}

/// What follows an address.
pub fn write_place(frame: &Frame, line: Option<&SourceLine>, fields: Fields, out: &mut Vec<u8>) {
    write_symbol(frame, frame.symbol.as_ref().map(|symbol| &*symbol.name), fields, out);
    if fields.has(Field::Dso) {
        out.extend_from_slice(b" (");
        out.extend_from_slice(frame.dso.path.as_bytes());
        out.push(b')');
    }
    if line.is_none() && fields.has(Field::Srcline) {
        out.extend_from_slice(b"\n  ");
        out.extend_from_slice(frame.dso.short_name.as_bytes());
        out.push(b'[');
        hex(out, frame.offset, 0);
        out.push(b']');
    }
    write_line(line, fields, out);
}

fn write_symbol(frame: &Frame, name: Option<&str>, fields: Fields, out: &mut Vec<u8>) {
    if !fields.has(Field::Sym) {
        return;
    }
    out.push(b' ');
    out.extend_from_slice(name.unwrap_or("[unknown]").as_bytes());
    if let Some(symbol) = frame.symbol.as_ref().filter(|_| fields.has(Field::Symoff)) {
        out.extend_from_slice(b"+0x");
        hex(out, frame.offset.saturating_sub(symbol.start), 0);
    }
}

fn write_line(line: Option<&SourceLine>, fields: Fields, out: &mut Vec<u8>) {
    if let Some(line) = line.filter(|_| fields.has(Field::Srcline)) {
        out.extend_from_slice(b"\n  ");
        out.extend_from_slice(line.file.rsplit('/').next().unwrap_or_default().as_bytes());
        out.push(b':');
        decimal(out, line.line, 0);
    }
}
