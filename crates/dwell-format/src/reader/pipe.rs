//! The head of a recording in pipe mode, which comes as records.

use super::head::Head;
use super::stream::Stream;
use crate::cursor::Cursor;
use crate::features::bit;
use crate::record::{HEADER_SIZE, kind};
use crate::text::{printable, until_nul};
use crate::{Attr, Error, Event, Result, TooShort, preamble};

pub(crate) const EVENT_UPDATE_NAME: u64 = 2;
/// Records wait in memory while we look for the end of the head, up to this offset.
const MAX_HEAD: u64 = 8 << 20;

/// Reads up to the first sign of data. Every record stays in the stream too.
pub(super) fn read_head(stream: &mut Stream, head: &mut Head) -> Result<()> {
    while let Some((kind, size)) = stream.next_record()? {
        let offset = stream.window.offset();
        let mut body = Cursor::with_order(&stream.window.bytes()[HEADER_SIZE..size], head.swapped);
        let damaged = |cause: TooShort| Error::damaged(offset, cause);
        match kind {
            kind::SAMPLE
            | kind::FINISHED_ROUND
            | kind::FINISHED_INIT
            | kind::COMPRESSED
            | kind::COMPRESSED2
            | kind::AUXTRACE => break,
            kind::ATTR => {
                head.admit_event(size as u64 / 8)?;
                head.events.push(parse_event(body, head.swapped).map_err(damaged)?);
            }
            kind::FEATURE => {
                let feature = body.u64().map_err(damaged)?;
                add_feature(feature, body, offset, head)?;
            }
            kind::EVENT_UPDATE => {
                let (what, id) = (body.u64().map_err(damaged)?, body.u64().map_err(damaged)?);
                let event = head.events.iter_mut().find(|event| event.ids.contains(&id));
                if let Some(event) = event.filter(|_| what == EVENT_UPDATE_NAME) {
                    event.name = printable(until_nul(body.rest)).into_owned();
                }
            }
            kind::TRACING_DATA => {
                let length = stream.payload_length(kind, size)?;
                head.admit_feature(length)?;
                stream.keep(size);
                let mut payload = Vec::new();
                if !stream.pass_payload(length, |bytes| payload.extend(bytes))? {
                    break;
                }
                head.add_feature(bit::TRACING_DATA, payload);
                continue;
            }
            _ if offset > MAX_HEAD => break,
            _ => {}
        }
        stream.keep(size);
    }
    Ok(())
}

fn parse_event(mut body: Cursor<'_>, swapped: bool) -> Result<Event, TooShort> {
    let size = Attr::stored_size(body.rest, swapped)?;
    let attr = Attr::parse(body.take(size as u64)?, swapped)?;
    Ok(Event { attr, ids: std::iter::from_fn(|| body.u64().ok()).collect(), name: String::new() })
}

fn add_feature(feature: u64, mut payload: Cursor<'_>, offset: u64, head: &mut Head) -> Result<()> {
    head.admit_feature(payload.rest.len() as u64 + 16)?;
    let Ok(feature) = u8::try_from(feature) else { return Ok(()) };
    // An empty feature ends the list, unless it is one of those that are only a flag.
    if !payload.rest.is_empty() || matches!(feature, bit::BRANCH_STACK | bit::STAT) {
        head.add_feature(feature, payload.rest.to_vec());
    }
    if feature == bit::VERSION && payload.string().is_ok() {
        for (bit, payload) in preamble::parse(payload.rest, offset, head.swapped)? {
            head.add_feature(bit, payload.to_vec());
        }
    }
    Ok(())
}
