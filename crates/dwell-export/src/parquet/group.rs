//! One row group, encoded in memory so that several can be at once.

use std::sync::Arc;

use dwell_analysis::State;
use dwell_format::Event;
use hashbrown::HashMap;
use parquet::column::writer::{
    ColumnCloseResult, ColumnWriterImpl, get_column_writer, get_typed_column_writer,
};
use parquet::data_type::{ByteArray, ByteArrayType, DataType, Int32Type, Int64Type};
use parquet::errors::Result;
use parquet::file::properties::WriterPropertiesPtr;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::SchemaDescriptor;
use prost::bytes::Bytes;

use super::wakers::Waker;
use super::{Names, Stack};
use crate::origin::Origin;
use crate::samples::Sample;
use crate::values::signed;

/// The writer keeps a page's levels in memory, so stacks are handed over a few at a time.
const STACKS_AT_ONCE: usize = 256;

/// Each column's pages, and what the file's footer says of them.
pub type Encoded = Vec<(Bytes, ColumnCloseResult)>;

/// What all groups of a table share.
pub struct Layout {
    pub schema: SchemaDescriptor,
    pub properties: WriterPropertiesPtr,
    /// By file.
    pub origins: Vec<Origin>,
    pub events: Vec<Event>,
    pub version: usize,
}

impl Layout {
    /// There is a waker, or none, for each row.
    pub fn encode(&self, rows: &[Sample<Stack>], wakers: &[Option<Waker>]) -> Result<Encoded> {
        let Self { origins, events, version, .. } = self;
        let mut group = Group { layout: self, rows, columns: Vec::new() };
        group.text(|row| origins[row.input].host.as_deref())?;
        group.column::<Int64Type>(|row| {
            Some(origins[row.input].wall_time(row.time?)?.div_euclid(1000))
        })?;
        group.column::<Int64Type>(|row| row.time.map(signed))?;
        group.text(|row| Some(&events[row.event].name))?;
        group.column::<Int64Type>(|row| Some(signed(row.period)))?;
        group.text(|row| row.state.map(State::name))?;
        group.column::<Int32Type>(|row| Some(row.pid))?;
        group.column::<Int32Type>(|row| Some(row.tid))?;
        group.text(|row| Some(&row.comm))?;
        group.column::<Int32Type>(|row| row.cpu?.try_into().ok())?;
        group.text(|row| row.cgroup.as_deref())?;
        group.stacks(&rows.iter().map(|row| &*row.stack).collect::<Vec<_>>())?;
        if *version >= 2 {
            group.column::<Int64Type>(|row| row.waited?.waits.map(signed))?;
            group.column::<Int64Type>(|row| {
                // A sum that does not count its waits does not say when they began either.
                let wait = row.waited.filter(|wait| wait.waits.is_some() && row.time.is_some())?;
                Some(signed(wait.begin))
            })?;
        }
        if *version >= 3 {
            let (mut names, mut tids) = (wakers.iter(), wakers.iter());
            group.text(|_| Some(&*names.next()?.as_ref()?.name))?;
            group.column::<Int32Type>(|_| tids.next()?.as_ref()?.tid)?;
            let stacks = wakers.iter().map(|waker| waker.as_ref().map_or(&[][..], |it| &it.stack));
            group.stacks(&stacks.collect::<Vec<_>>())?;
        }
        Ok(group.columns)
    }
}

/// Takes the columns of a row group, which must come in the schema's order.
struct Group<'a> {
    layout: &'a Layout,
    rows: &'a [Sample<Stack>],
    columns: Encoded,
}

impl<'a> Group<'a> {
    fn next_column<T: DataType>(
        &mut self,
        write: impl FnOnce(&mut ColumnWriterImpl<'_, T>) -> Result<()>,
    ) -> Result<()> {
        let Layout { schema, properties, .. } = self.layout;
        let mut bytes = TrackedWrite::new(Vec::new());
        let pages = Box::new(SerializedPageWriter::new(&mut bytes));
        let writer =
            get_column_writer(schema.column(self.columns.len()), properties.clone(), pages);
        let mut writer = get_typed_column_writer(writer);
        write(&mut writer)?;
        let facts = writer.close()?;
        self.columns.push((bytes.into_inner()?.into(), facts));
        Ok(())
    }

    fn column<T: DataType>(
        &mut self,
        value: impl FnMut(&'a Sample<Stack>) -> Option<T::T>,
    ) -> Result<()> {
        let (mut values, mut present) = (Vec::new(), Vec::new());
        for value in self.rows.iter().map(value) {
            present.push(i16::from(value.is_some()));
            values.extend(value);
        }
        self.next_column::<T>(|column| column.write_batch(&values, Some(&present), None).map(drop))
    }

    fn text(&mut self, mut value: impl FnMut(&'a Sample<Stack>) -> Option<&'a str>) -> Result<()> {
        let mut shared: HashMap<&str, ByteArray> = HashMap::new();
        self.column::<ByteArrayType>(|row| {
            Some(shared.entry(value(row)?).or_insert_with_key(|&text| text.into()).clone())
        })
    }

    fn stacks(&mut self, stacks: &[&[Arc<Names>]]) -> Result<()> {
        // Each use of a name counts a reference, which must not be one that other threads count.
        let mut own: HashMap<*const Names, Vec<ByteArray>> = HashMap::new();
        let (mut names, mut present, mut continues) = (Vec::new(), Vec::new(), Vec::new());
        self.next_column::<ByteArrayType>(|column| {
            for stacks in stacks.chunks(STACKS_AT_ONCE) {
                for stack in stacks {
                    let before = names.len();
                    for frame in *stack {
                        let copy = || frame.iter().map(|name| name.as_str().into()).collect();
                        names.extend_from_slice(own.entry(Arc::as_ptr(frame)).or_insert_with(copy));
                    }
                    // An empty list still takes one level.
                    let levels = present.len() + (names.len() - before).max(1);
                    present.resize(levels, i16::from(names.len() > before));
                    continues.push(0);
                    continues.resize(levels, 1);
                }
                column.write_batch(&names, Some(&present), Some(&continues))?;
                names.clear();
                present.clear();
                continues.clear();
            }
            Ok(())
        })
    }
}
