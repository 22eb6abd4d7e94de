//! A Parquet table with one row for each sample.

use std::io::{self, Write};

use dwell_analysis::Session;
use dwell_analysis::report::{View, frame_labels};
use dwell_format::Event;
use hashbrown::HashMap;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::data_type::{ByteArray, ByteArrayType, DataType, Int32Type, Int64Type};
use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::parser::parse_message_type;
use parquet::schema::types::ColumnPath;

use crate::origin::Origin;
use crate::samples::{self, Sample};
use crate::values::{signed, state_name};

/// Signed integers and microseconds, since Spark reads neither unsigned ones nor nanosecond
/// timestamps as such. Files of many releases are read as one table: add columns, never change one.
const SCHEMA: &str = "message sample {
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
}";
const SCHEMA_VERSION: &str = "1";

const ROWS_IN_GROUP: usize = 128 * 1024;
/// The writer keeps a page's levels in memory, so stacks are handed over a few at a time.
const STACKS_AT_ONCE: usize = 256;

/// The functions at one frame, innermost first.
type Names = Vec<ByteArray>;

/// Writes the samples of the events in `views`, in time order.
pub fn write<E: From<dwell_analysis::Error> + From<io::Error> + Send>(
    session: &mut Session,
    views: &[View],
    out: &mut (dyn Write + Send),
) -> Result<(), E> {
    let origin = Origin::of(session);
    let events = session.header().events.to_vec();
    let file = open(out).map_err(into_io)?;
    let mut table = Table { file, origin, events, rows: Vec::new() };
    samples::for_each(
        session,
        views,
        |frame| frame_labels(frame).map(|name| ByteArray::from(&*name)).collect(),
        |sample| {
            table.rows.push(sample);
            if table.rows.len() == ROWS_IN_GROUP {
                table.write_group().map_err(into_io)?;
            }
            Ok::<_, E>(())
        },
    )?;
    if !table.rows.is_empty() {
        table.write_group().map_err(into_io)?;
    }
    table.file.close().map_err(into_io)?;
    Ok(())
}

fn open<W: Write + Send>(out: W) -> Result<SerializedFileWriter<W>, ParquetError> {
    let version = KeyValue::new("dwell.schema".to_owned(), SCHEMA_VERSION.to_owned());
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
    SerializedFileWriter::new(out, parse_message_type(SCHEMA)?.into(), properties.build().into())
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

struct Table<W: Write + Send> {
    file: SerializedFileWriter<W>,
    origin: Origin,
    events: Vec<Event>,
    rows: Vec<Sample<Names>>,
}

impl<W: Write + Send> Table<W> {
    fn write_group(&mut self) -> Result<(), ParquetError> {
        let Self { file, origin, events, rows } = self;
        let rows = std::mem::take(rows);
        let mut group = Group { writer: file.next_row_group()?, rows: &rows };
        group.text(|_| origin.host.as_deref())?;
        group.column::<Int64Type>(|row| Some(origin.wall_time(row.time?)?.div_euclid(1000)))?;
        group.column::<Int64Type>(|row| row.time.map(signed))?;
        group.text(|row| Some(&events[row.event].name))?;
        group.column::<Int64Type>(|row| Some(signed(row.period)))?;
        group.text(|row| state_name(row.kind, row.state))?;
        group.column::<Int32Type>(|row| Some(row.pid))?;
        group.column::<Int32Type>(|row| Some(row.tid))?;
        group.text(|row| Some(&row.comm))?;
        group.column::<Int32Type>(|row| row.cpu?.try_into().ok())?;
        group.text(|row| row.cgroup.as_deref())?;
        group.stacks()?;
        group.writer.close()?;
        Ok(())
    }
}

/// Writes the columns of a row group, which must come in the schema's order.
struct Group<'a, W: Write + Send> {
    writer: SerializedRowGroupWriter<'a, W>,
    rows: &'a [Sample<Names>],
}

impl<'a, W: Write + Send> Group<'a, W> {
    fn column<T: DataType>(
        &mut self,
        value: impl FnMut(&'a Sample<Names>) -> Option<T::T>,
    ) -> Result<(), ParquetError> {
        let (mut values, mut present) = (Vec::new(), Vec::new());
        for value in self.rows.iter().map(value) {
            present.push(i16::from(value.is_some()));
            values.extend(value);
        }
        let mut column = self.writer.next_column()?.expect("a column of the schema");
        column.typed::<T>().write_batch(&values, Some(&present), None)?;
        column.close()
    }

    fn text(
        &mut self,
        value: impl Fn(&'a Sample<Names>) -> Option<&'a str>,
    ) -> Result<(), ParquetError> {
        let mut shared: HashMap<&str, ByteArray> = HashMap::new();
        self.column::<ByteArrayType>(|row| {
            Some(shared.entry(value(row)?).or_insert_with_key(|&text| text.into()).clone())
        })
    }

    fn stacks(&mut self) -> Result<(), ParquetError> {
        let mut column = self.writer.next_column()?.expect("a column of the schema");
        for rows in self.rows.chunks(STACKS_AT_ONCE) {
            let (mut names, mut continues) = (Vec::new(), Vec::new());
            for row in rows {
                row.stack.iter().for_each(|frame| names.extend_from_slice(frame));
                continues.push(0);
                continues.resize(names.len(), 1);
            }
            let present = vec![1; names.len()];
            let writer = column.typed::<ByteArrayType>();
            writer.write_batch(&names, Some(&present), Some(&continues))?;
        }
        column.close()
    }
}
