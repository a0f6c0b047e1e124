//! Sending the rows of a table to the device, through buffers that are kept.
//!
//! A prompt's rows are tens of megabytes. The queue would make a buffer for them in each step, and fill it on one thread.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use parking_lot::Mutex;
use wgpu::{Buffer, BufferUsages, CommandEncoder};

use super::context::Context;
use crate::backend::{Pool, Slice, TableRows};
use crate::error::Result;

/// Fewer go sooner by way of the queue.
pub const LEAST_ROWS: usize = 8;

/// Making a buffer must fit a slice.
const CHUNK_BYTES: usize = 2 << 20;

pub struct Uploads {
    chunks: Vec<Chunk>,
    /// The step's chunks whose copies have been encoded, and those of them that are yet to be mapped again.
    sent: usize,
    unmapped: Range<usize>,
    row_bytes: usize,
    chunk_rows: usize,
    /// For each thread. The buffers are slow to read, so a row is decoded and checked here.
    scratch: Vec<Mutex<Vec<f32>>>,
}

struct Chunk {
    buffer: Buffer,
    is_mapped: Arc<AtomicBool>,
}

impl Uploads {
    /// For steps of at most `max_rows`. It takes memory only as rows come.
    pub fn new(cols: usize, max_rows: usize, pool: &Pool) -> Self {
        let row_bytes = 4 * cols;
        let chunk_rows = (CHUNK_BYTES / row_bytes).clamp(1, max_rows);
        let scratch = (0..pool.threads()).map(|_| Mutex::default()).collect();
        Self { chunks: Vec::new(), sent: 0, unmapped: 0..0, row_bytes, chunk_rows, scratch }
    }

    /// Writes at least one of the `rows`, and returns the first that the slice had no room for. Row 0 begins a step.
    pub fn write(
        &mut self,
        context: &Context,
        pool: &Pool,
        table: TableRows<'_>,
        tokens: &[i32],
        mut rows: Range<usize>,
        slice: Slice,
    ) -> Result<usize> {
        if rows.start == 0 {
            self.sent = 0;
        }
        loop {
            let index = rows.start / self.chunk_rows;
            let first = index * self.chunk_rows;
            let run = rows.start..rows.end.min(first + self.chunk_rows);
            self.have_mapped(context, index)?;
            let bytes = [run.start, run.end].map(|row| ((row - first) * self.row_bytes) as u64);
            // A view begins at a multiple of eight bytes, as a row may not.
            let view = self.chunks[index].buffer.get_mapped_range_mut(..bytes[1]);
            let mut view = view.map_err(|cause| context.give_up(cause))?;
            let mut rest = view.slice(bytes[0] as usize..);
            let places = Vec::from_iter(std::iter::from_fn(|| rest.split_off(..self.row_bytes)).map(Mutex::new));
            rows.start = pool.try_run(run.clone(), slice.deadline, |row, thread| {
                let mut values = self.scratch[thread].lock();
                values.resize(table.cols, 0.0);
                (table.read)(tokens[row], &mut values)?;
                places[row - run.start].lock().copy_from_slice(bytemuck::cast_slice(&values));
                Ok(())
            })?;
            if rows.is_empty() || slice.is_over() {
                return Ok(rows.start);
            }
        }
    }

    /// A chunk that a dropped step sent may still be in use. Waiting for it could overrun a slice.
    fn have_mapped(&mut self, context: &Context, index: usize) -> Result<()> {
        if self.chunks.get(index).is_some_and(|chunk| chunk.is_mapped.load(Acquire)) {
            return Ok(());
        }
        let descriptor = wgpu::BufferDescriptor {
            label: Some("upload"),
            size: (self.chunk_rows * self.row_bytes) as u64,
            usage: BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC,
            mapped_at_creation: true,
        };
        let buffer = context.scoped(|| Ok(context.device.create_buffer(&descriptor)))?;
        let chunk = Chunk { buffer, is_mapped: Arc::new(true.into()) };
        match self.chunks.get_mut(index) {
            Some(old) => *old = chunk,
            None => self.chunks.push(chunk),
        }
        Ok(())
    }

    /// Submits the chunks that the step's first `rows` have filled, so that no submission has more than a slice's.
    pub fn send_full(&mut self, context: &Context, target: &Buffer, rows: usize) {
        let full = rows / self.chunk_rows;
        if full > self.sent {
            let mut encoder = context.encoder();
            self.encode(&mut encoder, target, full * self.chunk_rows);
            context.flush(Some(encoder));
            self.map_again();
        }
    }

    /// Copies what is left of the step's first `rows`. Call [`Self::map_again`] once that is submitted.
    pub fn encode(&mut self, encoder: &mut CommandEncoder, target: &Buffer, rows: usize) {
        self.unmapped = self.sent..rows.div_ceil(self.chunk_rows);
        self.sent = self.unmapped.end;
        for index in self.unmapped.clone() {
            let chunk = &mut self.chunks[index];
            let first = index * self.chunk_rows;
            let [start, len] = [first, self.chunk_rows.min(rows - first)].map(|rows| (rows * self.row_bytes) as u64);
            chunk.is_mapped = Arc::default();
            chunk.buffer.unmap();
            encoder.copy_buffer_to_buffer(&chunk.buffer, 0, target, start, len);
        }
    }

    /// They are ready by the time that the step is seen to end.
    pub fn map_again(&mut self) {
        for Chunk { buffer, is_mapped } in &self.chunks[std::mem::take(&mut self.unmapped)] {
            let is_mapped = is_mapped.clone();
            buffer.map_async(wgpu::MapMode::Write, .., move |outcome| is_mapped.store(outcome.is_ok(), Release));
        }
    }
}
