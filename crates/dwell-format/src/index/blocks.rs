//! Cuts the records of each part into blocks, and writes them.

use std::io;

use rayon::prelude::*;

use super::Block;
use crate::offcpu::PLACEHOLDER_TIME;
use crate::{Compressor, Writer};

/// Before compression. Only a block of AUX data is larger.
const BLOCK_BYTES: usize = 256 << 10;
/// Blocks are compressed side by side, this many for each thread at a time.
const BLOCKS_PER_THREAD: usize = 8;

pub(super) struct BlockWriter {
    writer: Writer,
    zstd_level: Option<i32>,
    written: Vec<Block>,
    to_compress: Vec<(Block, Vec<u8>)>,
    open: Block,
    bytes: Vec<u8>,
}

impl BlockWriter {
    /// Starts in the first part, whose records are not samples.
    pub fn new(writer: Writer, zstd_level: Option<i32>) -> Self {
        let (open, bytes) = (Block::new(0, false, None), Vec::with_capacity(BLOCK_BYTES));
        Self { writer, zstd_level, written: Vec::new(), to_compress: Vec::new(), open, bytes }
    }

    pub fn start_samples(&mut self, cpu: Option<u32>) -> io::Result<()> {
        self.end_block()?;
        self.open = Block::new(self.open.part + 1, true, cpu);
        Ok(())
    }

    /// Returns the block that took the record.
    #[inline]
    pub fn add(&mut self, record: &[u8], time: u64) -> io::Result<&mut Block> {
        // A placeholder would stretch the block over every later time.
        let leaves_real_times = self.open.last_time < PLACEHOLDER_TIME && time >= PLACEHOLDER_TIME;
        if self.bytes.len() + record.len() > BLOCK_BYTES || leaves_real_times {
            self.end_block()?;
        }
        self.bytes.extend_from_slice(record);
        self.open.add_record(time);
        Ok(&mut self.open)
    }

    /// Makes a block, never compressed, of what `fill` writes. Returns its offset.
    pub fn add_aux<E: From<io::Error>>(
        &mut self,
        fill: impl FnOnce(&mut Writer) -> Result<(), E>,
    ) -> Result<u64, E> {
        self.end_block()?;
        self.compress()?;
        let offset = self.writer.offset();
        fill(&mut self.writer)?;
        self.note(Block::new(0, false, None), offset);
        Ok(offset)
    }

    fn end_block(&mut self) -> io::Result<()> {
        if self.bytes.is_empty() {
            return Ok(());
        }
        let fresh = Block::new(self.open.part, self.open.samples, self.open.cpu);
        let block = std::mem::replace(&mut self.open, fresh);
        if self.zstd_level.is_some() {
            self.to_compress.push((block, self.bytes.clone()));
        } else {
            let offset = self.writer.offset();
            self.writer.write_plain(&self.bytes)?;
            self.note(block, offset);
        }
        self.bytes.clear();
        if self.to_compress.len() >= BLOCKS_PER_THREAD * rayon::current_num_threads() {
            self.compress()?;
        }
        Ok(())
    }

    fn compress(&mut self) -> io::Result<()> {
        let Some(level) = self.zstd_level else { return Ok(()) };
        let mut blocks = std::mem::take(&mut self.to_compress);
        blocks.par_chunks_mut(BLOCKS_PER_THREAD).try_for_each(|blocks| {
            let mut compressor = Compressor::new(level)?;
            let mut compress =
                |bytes: &mut Vec<u8>| compressor.compress(&std::mem::take(bytes), bytes);
            blocks.iter_mut().try_for_each(|(_, bytes)| compress(bytes))
        })?;
        for (block, bytes) in blocks {
            let offset = self.writer.offset();
            self.writer.write_plain(&bytes)?;
            self.note(block, offset);
        }
        Ok(())
    }

    /// Lists a block that was just written at `offset`.
    fn note(&mut self, mut block: Block, offset: u64) {
        (block.offset, block.size) = (offset, self.writer.offset() - offset);
        self.written.push(block);
    }

    /// Every block is in the file when this returns.
    pub fn finish(mut self) -> io::Result<(Writer, Vec<Block>)> {
        self.end_block()?;
        self.compress()?;
        self.writer.flush()?;
        Ok((self.writer, self.written))
    }
}
