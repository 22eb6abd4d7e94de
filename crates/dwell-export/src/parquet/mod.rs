//! A Parquet table with a row for each sample, and another for the runnable part of a wait.

mod group;
mod wakers;

use std::collections::VecDeque;
use std::io::{self, Write};
use std::mem::take;
use std::sync::Arc;
use std::thread::JoinHandle;

use dwell_analysis::causes::{self, Timeline};
use dwell_analysis::report::{View, frame_labels};
use dwell_analysis::{Session, State, Waited};
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use parquet::schema::types::ColumnPath;

use crate::origin::Origin;
use crate::samples::{self, Convert, Sample, Seen};
use group::{Encoded, Layout};

/// Signed integers and microseconds, since Spark reads neither unsigned ones nor nanosecond
/// timestamps as such. Files of many releases are read as one table: never change a
/// column, and add one only behind a flag.
const COLUMNS: &str = "
    optional binary host (STRING);
    optional int64 time (TIMESTAMP(MICROS, true));
    optional int64 clock_ns;
    required binary event (STRING);
    required int64 period;
    optional binary state (STRING);
    required int32 pid;
    required int32 tid;
    required binary comm (STRING);
    optional int32 cpu;
    optional binary cgroup (STRING);
    required group stack (LIST) { repeated group list { required binary element (STRING); } }
";
const WAIT_COLUMNS: &str = "
    optional int64 waits;
    optional int64 begin_ns;
";
const WAKER_COLUMNS: &str = "
    optional binary waker (STRING);
    optional int32 waker_tid;
    required group waker_stack (LIST) { repeated group list { required binary element (STRING); } }
";
/// Version N of the schema has the first N of these.
const SCHEMA_PARTS: [&str; 3] = [COLUMNS, WAIT_COLUMNS, WAKER_COLUMNS];

/// Each has the columns of the one before it.
pub enum Columns {
    Plain,
    Waits,
    /// Each wait is a row, in place of the sums. They follow the samples, a thread at a time.
    Wakers(Box<Timeline>),
}

const ROWS_IN_GROUP: usize = 128 * 1024;
/// Each group that is being encoded takes some 30 MB.
const MOST_GROUPS_AT_ONCE: usize = 32;

/// The functions at one frame, innermost first.
type Names = Vec<String>;
/// Innermost first.
type Stack = Arc<[Arc<Names>]>;

struct ByName;

impl Convert for ByName {
    type Frame = Arc<Names>;
    type Stack = Stack;

    fn frame(&self, frame: &dwell_analysis::Frame) -> Self::Frame {
        names(frame).into()
    }

    fn stack<'a>(&self, frames: impl DoubleEndedIterator<Item = &'a Self::Frame>) -> Stack {
        frames.cloned().collect()
    }
}

/// Writes the samples of the events in `views`, in time order.
pub fn write<E: From<dwell_analysis::Error> + From<causes::Error> + From<io::Error> + Send>(
    session: &mut Session,
    views: &[View],
    columns: Columns,
    out: &mut (dyn Write + Send),
) -> Result<(), E> {
    let origins = session.inputs().iter().map(|input| Origin::of_input(input, session)).collect();
    let events = session.header().events.to_vec();
    let version = match columns {
        Columns::Plain => 1,
        Columns::Waits => 2,
        Columns::Wakers(_) => 3,
    };
    let file = open(out, version).map_err(into_io)?;
    let (schema, properties) = (file.schema_descr().clone(), file.properties().clone());
    let layout = Arc::new(Layout { schema, properties, origins, events, version });
    let jobs = session.options().jobs.min(MOST_GROUPS_AT_ONCE);
    let (rows, wakers, encoding) = Default::default();
    let mut table = Table { file, layout, rows, wakers, encoding, jobs };
    let has_own_waits = matches!(columns, Columns::Wakers(_));
    samples::for_each(session, views, &ByName, |seen| {
        if let Seen::Sample(sample) = seen
            && !(has_own_waits && sample.waited.is_some())
        {
            table.add(sample, None).map_err(into_io)?;
        }
        Ok::<_, E>(())
    })?;
    if let Columns::Wakers(timeline) = columns {
        let mut outcome = Ok(());
        wakers::for_each(&timeline, session, views, |sample, waker| {
            if outcome.is_ok() {
                outcome = table.add(sample, waker);
            }
        })?;
        outcome.map_err(into_io)?;
    }
    if !table.rows.is_empty() {
        table.write_group().map_err(into_io)?;
    }
    table.append_all_but(0).map_err(into_io)?;
    table.file.close().map_err(into_io)?;
    Ok(())
}

fn names(frame: &dwell_analysis::Frame) -> Names {
    frame_labels(frame).map(String::from).collect()
}

fn open<W: Write + Send>(out: W, version: usize) -> Result<SerializedFileWriter<W>, ParquetError> {
    let schema = format!("message sample {{{}}}", SCHEMA_PARTS[..version].concat());
    let version = KeyValue::new("dwell.schema".to_owned(), version.to_string());
    let stack = ColumnPath::new(["stack", "list", "element"].map(String::from).into());
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_key_value_metadata(Some(vec![version]))
        .set_column_statistics_enabled(stack.clone(), EnabledStatistics::None)
        .set_column_dictionary_page_size_limit(stack, 32 << 20);
    for rising in ["time", "clock_ns"] {
        properties = properties
            .set_column_dictionary_enabled(rising.into(), false)
            .set_column_encoding(rising.into(), Encoding::DELTA_BINARY_PACKED);
    }
    SerializedFileWriter::new(out, parse_message_type(&schema)?.into(), properties.build().into())
}

/// Keeps a failed write as it was, so that a closed pipe is still recognised.
fn into_io(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(cause) => {
            cause.downcast::<io::Error>().map_or_else(io::Error::other, |error| *error)
        }
        error => io::Error::other(error),
    }
}

/// A group with its emptied lists. Workers fill those in turn, and fresh pages would slow that.
struct Finished {
    columns: Encoded,
    rows: Vec<Sample<Stack>>,
    wakers: Vec<Option<wakers::Waker>>,
}

struct Table<W: Write + Send> {
    file: SerializedFileWriter<W>,
    layout: Arc<Layout>,
    rows: Vec<Sample<Stack>>,
    /// For each row.
    wakers: Vec<Option<wakers::Waker>>,
    /// The groups before those, oldest first.
    encoding: VecDeque<JoinHandle<Result<Finished, ParquetError>>>,
    jobs: usize,
}

impl<W: Write + Send> Table<W> {
    /// The waker goes with the row that counts the wait.
    fn add(
        &mut self,
        sample: Sample<Stack>,
        waker: Option<wakers::Waker>,
    ) -> Result<(), ParquetError> {
        self.wakers.push(waker);
        self.add_rows(sample);
        self.wakers.resize_with(self.rows.len(), || None);
        if self.rows.len() >= ROWS_IN_GROUP { self.write_group() } else { Ok(()) }
    }

    /// The rows that are not runnable stay one for each sample, and each wait counts in one row.
    fn add_rows(&mut self, sample: Sample<Stack>) {
        let Some(wait) = sample.waited.filter(|wait| wait.runnable > 0) else {
            return self.rows.push(sample);
        };
        let begin = if wait.is_sum { wait.begin } else { wait.woken };
        let waited = Some(Waited { begin, waits: Some(0), ..wait });
        self.rows.push(Sample { period: sample.period - wait.runnable, ..sample.clone() });
        self.rows.push(Sample {
            period: wait.runnable,
            state: Some(State::Runnable),
            waited,
            ..sample
        });
    }

    fn write_group(&mut self) -> Result<(), ParquetError> {
        let (mut rows, mut wakers) = (take(&mut self.rows), take(&mut self.wakers));
        let layout = self.layout.clone();
        let encode = move || {
            let columns = layout.encode(&rows, &wakers)?;
            rows.clear();
            wakers.clear();
            Ok(Finished { columns, rows, wakers })
        };
        if self.jobs == 1 {
            return self.append(encode()?);
        }
        self.append_all_but(self.jobs - 1)?;
        self.encoding.push_back(std::thread::Builder::new().spawn(encode)?);
        Ok(())
    }

    fn append_all_but(&mut self, count: usize) -> Result<(), ParquetError> {
        while self.encoding.len() > count
            && let Some(oldest) = self.encoding.pop_front()
        {
            self.append(oldest.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?)?;
        }
        Ok(())
    }

    /// Only while no rows wait.
    fn append(&mut self, Finished { columns, rows, wakers }: Finished) -> Result<(), ParquetError> {
        (self.rows, self.wakers) = (rows, wakers);
        let mut group = self.file.next_row_group()?;
        columns.into_iter().try_for_each(|(bytes, facts)| group.append_column(&bytes, facts))?;
        group.close().map(drop)
    }
}
