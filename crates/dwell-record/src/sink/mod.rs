//! Where the stream ends, and the only place that encodes it.

mod build_ids;
mod encode;
mod file;
pub mod header;
mod ledger;
mod output;
mod prologue;
mod ring;
mod series;
mod shelf;
#[cfg(test)]
mod tests;

pub use self::file::FileSink;
pub use self::header::Blueprint;
pub use self::ledger::{Remedies, Summary};
pub use self::output::Output;
pub use self::ring::{Ring, Snapshot};
pub use self::series::Series;
use crate::stream::Event;
use crate::{Ending, Error};

pub trait Sink: Send {
    /// Begins with the events that say what was there before: notes, threads and maps.
    fn start(&mut self, existing: Vec<Event>) -> Result<(), Error>;

    /// Takes the events of a pass. They are in time order, but for totals, which come up to a
    /// checkpoint later than their time. A pass may have none: its `horizon` still moves on.
    fn write(&mut self, events: Vec<Event>, horizon: u64) -> Result<(), Error>;

    /// To all its files so far.
    fn bytes_written(&self) -> u64;

    fn finish(self: Box<Self>) -> Result<Ending, Error>;
}
