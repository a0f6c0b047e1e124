//! Sending the rows of a table to the device, through buffers that are kept.
//!
//! A prompt's rows are tens of megabytes. The queue would make a buffer for them in each step, and fill it on one thread.

use std::ops::Range;

use parking_lot::Mutex;
use wgpu::{Buffer, CommandEncoder};

use super::context::Context;
use super::staging::Staging;
use crate::backend::{Pool, Slice, TableRows};
use crate::error::Result;

/// Fewer go sooner by way of the queue.
pub const LEAST_ROWS: usize = 8;

/// Making a buffer must fit a slice.
const CHUNK_BYTES: usize = 2 << 20;

pub struct Uploads {
    staging: Staging,
    /// How many of the step's chunks have had their copies encoded.
    sent: usize,
    /// The chunks that follow those. A dropped step leaves its own to the next.
    mapped: Vec<Buffer>,
    /// Those whose copies are yet to be submitted.
    encoded: Vec<Buffer>,
    row_bytes: usize,
    chunk_rows: usize,
    /// For each thread. The buffers are slow to read, so a row is decoded and checked here.
    scratch: Vec<Mutex<Vec<f32>>>,
}

impl Uploads {
    /// For steps of at most `max_rows`. It takes memory only as rows come.
    pub fn new(cols: usize, max_rows: usize, pool: &Pool) -> Self {
        let row_bytes = 4 * cols;
        let chunk_rows = (CHUNK_BYTES / row_bytes).clamp(1, max_rows);
        let scratch = (0..pool.threads()).map(|_| Mutex::default()).collect();
        Self {
            staging: Staging::default(),
            sent: 0,
            mapped: Vec::new(),
            encoded: Vec::new(),
            row_bytes,
            chunk_rows,
            scratch,
        }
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
            if self.mapped.len() == index - self.sent {
                let bytes = (self.chunk_rows * self.row_bytes) as u64;
                self.mapped.push(context.scoped(|| Ok(self.staging.take(context, bytes)))?);
            }
            let bytes = [run.start, run.end].map(|row| ((row - first) * self.row_bytes) as u64);
            // A view begins at a multiple of eight bytes, as a row may not.
            let view = self.mapped[index - self.sent].get_mapped_range_mut(..bytes[1]);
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
        for chunk in self.mapped.drain(..rows.div_ceil(self.chunk_rows) - self.sent) {
            let first = self.sent * self.chunk_rows;
            let [start, len] = [first, self.chunk_rows.min(rows - first)].map(|rows| (rows * self.row_bytes) as u64);
            chunk.unmap();
            encoder.copy_buffer_to_buffer(&chunk, 0, target, start, len);
            self.encoded.push(chunk);
            self.sent += 1;
        }
    }

    /// They are ready by the time that the step is seen to end.
    pub fn map_again(&mut self) {
        self.encoded.drain(..).for_each(|chunk| self.staging.keep(chunk));
    }
}
