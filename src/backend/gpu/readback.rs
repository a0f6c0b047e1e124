//! Bringing data back to the host, without ever having to block.

use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use wgpu::{Buffer, BufferUsages, BufferView};

use super::context::Context;
use super::receipts::Submission;
use crate::backend::{Progress, Slice};
use crate::error::Result;
use crate::ir::Graph;

/// The bytes at the start of a staging buffer, which hold the receipt.
const RECEIPT_BYTES: u64 = 64;

/// The floats before the results, which hold a submission's two timestamps.
const HEADER_LEN: usize = 4;

/// A buffer that the host can read once the commands that fill it have run.
pub struct ReadbackBuffer {
    buffer: Buffer,
    /// The bytes after the receipt that are mapped, or are about to be.
    claimed: Option<u64>,
    submission: Submission,
    /// Set when the last submission has ended.
    mapped: Arc<OnceLock<std::result::Result<(), wgpu::BufferAsyncError>>>,
}

impl ReadbackBuffer {
    pub fn new(context: &Context, bytes: usize) -> Self {
        let usage = BufferUsages::MAP_READ | BufferUsages::COPY_DST;
        let buffer = context.buffer("readback", RECEIPT_BYTES as usize + bytes, usage);
        Self { buffer, claimed: None, submission: Submission::default(), mapped: Arc::default() }
    }

    pub fn capacity(&self) -> usize {
        (self.buffer.size() - RECEIPT_BYTES) as usize
    }

    /// Copies some bytes of `source` to offset `to`.
    pub fn copy(&self, encoder: &mut wgpu::CommandEncoder, source: &Buffer, bytes: Range<usize>, to: usize) {
        if !bytes.is_empty() {
            let to = RECEIPT_BYTES + to as u64;
            encoder.copy_buffer_to_buffer(source, bytes.start as u64, &self.buffer, to, bytes.len() as u64);
        }
    }

    /// Submits commands that change nothing that is used later, and leave so many bytes here.
    pub fn fetch(&mut self, context: &Context, mut encoder: wgpu::CommandEncoder, bytes: usize) {
        context.receipts().copy(&mut encoder, &self.buffer);
        self.submit(context, None, [context.receipts().signature(context), encoder.finish()], bytes);
    }

    /// The commands must copy the receipt here: the buffer's map is how their end is noticed.
    fn submit(
        &mut self,
        context: &Context,
        copies: Option<wgpu::CommandEncoder>,
        commands: impl IntoIterator<Item = wgpu::CommandBuffer>,
        bytes: usize,
    ) {
        if self.claimed.replace(bytes as u64).is_some() {
            self.buffer.unmap();
        }
        self.submission = context.receipts().submit(&context.queue, copies, commands);
        self.mapped = Arc::default();
        let mapped = self.mapped.clone();
        let range = ..RECEIPT_BYTES + bytes as u64;
        self.buffer.map_async(wgpu::MapMode::Read, range, move |outcome| drop(mapped.set(outcome)));
    }

    pub fn poll(&self, context: &Context, slice: Slice) -> Result<Progress> {
        if self.mapped.get().is_none() {
            context.poll(self.submission.index.clone(), slice)?;
        }
        match self.mapped.get() {
            None => Ok(Progress::Waiting),
            Some(Ok(())) => self.check_receipt(context).map(|()| Progress::Done),
            Some(Err(cause)) => Err(context.give_up(cause)),
        }
    }

    fn check_receipt(&self, context: &Context) -> Result<()> {
        let receipt = self.buffer.get_mapped_range(..4).map_err(|cause| context.give_up(cause))?;
        match *receipt == self.submission.receipt.to_le_bytes() {
            true => Ok(()),
            false => Err(context.give_up("it dropped work without saying so")),
        }
    }

    /// Blocks until the last submission has ended.
    pub fn wait(&self, context: &Context) -> Result<()> {
        while self.poll(context, Slice::patient())? != Progress::Done {}
        Ok(())
    }

    /// The view must be dropped before the next submission.
    pub fn view(&self, context: &Context) -> Result<BufferView> {
        let range = RECEIPT_BYTES..RECEIPT_BYTES + self.claimed.unwrap_or(0);
        self.buffer.get_mapped_range(range).map_err(|cause| context.give_up(cause))
    }
}

/// A step's results.
pub struct Readback {
    /// Results are read where they arrive. It is declared first so that it is dropped first.
    view: Option<BufferView>,
    staging: ReadbackBuffer,
    /// Where each result lies.
    results: Vec<Range<usize>>,
}

impl Readback {
    pub fn floats(graph: &Graph) -> usize {
        let floats = graph.programs.iter().map(|program| {
            program.max_outputs * program.results.iter().map(|&result| graph[result].width).sum::<usize>()
        });
        HEADER_LEN + floats.max().unwrap_or(0)
    }

    pub fn new(context: &Context, graph: &Graph) -> Self {
        Self { view: None, staging: ReadbackBuffer::new(context, 4 * Self::floats(graph)), results: Vec::new() }
    }

    /// Ends a submission's commands with a copy of its timestamps, of so many floats from each buffer, and of the receipt.
    pub fn encode<'a>(
        &mut self,
        context: &Context,
        encoder: &mut wgpu::CommandEncoder,
        timestamps: Option<&Buffer>,
        results: impl Iterator<Item = (&'a Buffer, usize)>,
    ) {
        self.results.clear();
        for (buffer, floats) in results {
            let start = self.len();
            self.staging.copy(encoder, buffer, 0..4 * floats, 4 * start);
            self.results.push(start..start + floats);
        }
        timestamps.inspect(|timestamps| self.staging.copy(encoder, timestamps, 0..4 * HEADER_LEN, 0));
        context.receipts().copy(encoder, &self.staging.buffer);
    }

    /// Submits any copies, and then commands that sign and end with those of the last [`Self::encode`].
    pub fn submit(&mut self, context: &Context, copies: Option<wgpu::CommandEncoder>, commands: wgpu::CommandBuffer) {
        self.drop_view();
        self.staging.submit(context, copies, [commands], 4 * self.len());
    }

    pub fn drop_view(&mut self) {
        self.view = None;
    }

    pub fn poll(&mut self, context: &Context, slice: Slice) -> Result<Progress> {
        let progress = self.staging.poll(context, slice)?;
        if progress == Progress::Done {
            self.view = Some(self.staging.view(context)?);
        }
        Ok(progress)
    }

    pub fn result(&self, index: usize) -> &[f32] {
        &bytemuck::cast_slice(self.bytes())[self.results[index].clone()]
    }

    /// The time between the last submission's timestamps.
    pub fn device_time(&self, context: &Context) -> Option<Duration> {
        context.time_between(bytemuck::pod_read_unaligned(&self.bytes()[..4 * HEADER_LEN]))
    }

    fn bytes(&self) -> &[u8] {
        self.view.as_ref().expect("the submission has ended")
    }

    fn len(&self) -> usize {
        self.results.last().map_or(HEADER_LEN, |result| result.end)
    }
}
