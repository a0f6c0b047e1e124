//! Bringing data back to the host, without ever having to block.

use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use wgpu::{Buffer, BufferUsages, BufferView, PollType};

use super::context::Context;
use crate::backend::{Progress, Slice};
use crate::error::{Error, Result, contain, error};
use crate::ir::Graph;

/// The floats before the results, which hold a submission's two timestamps.
const HEADER_LEN: usize = 4;

/// A buffer that the host can read once the commands that fill it have run.
pub struct Staging {
    pub buffer: Buffer,
    /// The bytes that are mapped, or are about to be.
    claimed: Option<u64>,
    submission: Option<wgpu::SubmissionIndex>,
    /// Set when the last submission has ended.
    mapped: Arc<OnceLock<std::result::Result<(), wgpu::BufferAsyncError>>>,
}

impl Staging {
    pub fn new(context: &Context, bytes: usize) -> Self {
        let buffer = context.buffer("readback", bytes, BufferUsages::MAP_READ | BufferUsages::COPY_DST);
        Self { buffer, claimed: None, submission: None, mapped: Arc::default() }
    }

    /// The commands must write to the buffer: its map is how their end is noticed.
    pub fn submit(&mut self, context: &Context, commands: impl IntoIterator<Item = wgpu::CommandBuffer>, bytes: usize) {
        if self.claimed.replace(bytes as u64).is_some() {
            self.buffer.unmap();
        }
        self.submission = context.queue.submit(commands);
        self.mapped = Arc::default();
        let mapped = self.mapped.clone();
        self.buffer.map_async(wgpu::MapMode::Read, ..bytes as u64, move |outcome| drop(mapped.set(outcome)));
    }

    pub fn poll(&self, context: &Context, slice: Slice) -> Result<Progress> {
        if self.mapped.get().is_none() {
            let timeout = Some(slice.deadline.saturating_duration_since(Instant::now()));
            let submission_index = self.submission.clone();
            let how = if slice.may_wait { PollType::Wait { submission_index, timeout } } else { PollType::Poll };
            // wgpu panics here if the driver says that the device is lost.
            let polled = contain(|| Ok(context.device.poll(how)));
            match polled.map_err(|_| lost(context, "its driver gave up on it"))? {
                Ok(_) | Err(wgpu::PollError::Timeout) => {}
                Err(cause) => return Err(lost(context, cause)),
            }
        }
        match self.mapped.get() {
            None => Ok(Progress::Waiting),
            Some(Ok(())) => Ok(Progress::Done),
            Some(Err(cause)) => Err(lost(context, cause)),
        }
    }

    /// Blocks until the last submission has ended.
    pub fn wait(&self, context: &Context) -> Result<()> {
        let slice = || Slice { deadline: Instant::now() + Duration::from_secs(1), may_wait: true };
        while self.poll(context, slice())? != Progress::Done {}
        Ok(())
    }

    /// It must be dropped before the next submission.
    pub fn view(&self, context: &Context) -> Result<BufferView> {
        self.buffer.get_mapped_range(..self.claimed.unwrap_or(0)).map_err(|cause| lost(context, cause))
    }
}

fn lost(context: &Context, cause: impl std::fmt::Display) -> Error {
    error!(DeviceLost, "{} failed ({cause}): go on in a new runtime", context.name)
}

/// A step's results.
pub struct Readback {
    /// Results are read where they arrive. It is declared first so that it is dropped first.
    view: Option<BufferView>,
    staging: Staging,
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
        Self { view: None, staging: Staging::new(context, 4 * Self::floats(graph)), results: Vec::new() }
    }

    /// Ends a submission's commands with a copy of its timestamps, and of so many floats from each buffer.
    pub fn encode<'a>(
        &mut self,
        encoder: &mut wgpu::CommandEncoder,
        timestamps: Option<&Buffer>,
        results: impl Iterator<Item = (&'a Buffer, usize)>,
    ) {
        let staging = &self.staging.buffer;
        self.results.clear();
        for (buffer, floats) in results {
            let start = self.len();
            if floats > 0 {
                encoder.copy_buffer_to_buffer(buffer, 0, staging, 4 * start as u64, 4 * floats as u64);
            }
            self.results.push(start..start + floats);
        }
        match timestamps {
            Some(timestamps) => encoder.copy_buffer_to_buffer(timestamps, 0, staging, 0, 4 * HEADER_LEN as u64),
            None if self.len() == HEADER_LEN => encoder.clear_buffer(staging, 0, Some(4)),
            None => {}
        }
    }

    /// Submits commands that end with those of the last [`Self::encode`].
    pub fn submit(&mut self, context: &Context, commands: impl Iterator<Item = wgpu::CommandBuffer>) {
        self.drop_view();
        self.staging.submit(context, commands, 4 * self.len());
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
    pub fn device_time(&self, context: &Context) -> Duration {
        context.time_between(bytemuck::pod_read_unaligned(&self.bytes()[..4 * HEADER_LEN]))
    }

    fn bytes(&self) -> &[u8] {
        self.view.as_ref().expect("the submission has ended")
    }

    fn len(&self) -> usize {
        self.results.last().map_or(HEADER_LEN, |result| result.end)
    }
}
