//! Bringing a step's results back to the host, without ever having to block.

use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use wgpu::{Buffer, BufferUsages, PollType};

use super::context::Context;
use crate::backend::{Progress, Slice};
use crate::error::{Result, error};
use crate::ir::Graph;
use crate::memory::Arena;

pub struct Readback {
    staging: Buffer,
    host: Arena<f32>,
    /// Where each result lies in both.
    results: Vec<Range<usize>>,
    /// Set when the last submission has ended.
    mapped: Arc<OnceLock<std::result::Result<(), wgpu::BufferAsyncError>>>,
    /// Whether `staging` is mapped, or is about to be.
    claimed: bool,
}

impl Readback {
    pub fn new(context: &Context, graph: &Graph) -> Result<Self> {
        let widths =
            graph.programs.iter().map(|program| program.results.iter().map(|&result| graph[result].width).sum());
        let floats = graph.limits.outputs * widths.max().unwrap_or(0usize);
        Ok(Self {
            staging: context.buffer("readback", 4 * floats, BufferUsages::MAP_READ | BufferUsages::COPY_DST),
            host: Arena::new(floats)?,
            results: Vec::new(),
            mapped: Arc::default(),
            claimed: false,
        })
    }

    /// Ends a step's commands with a copy of so many floats from each buffer.
    pub fn encode<'a>(
        &mut self,
        encoder: &mut wgpu::CommandEncoder,
        results: impl Iterator<Item = (&'a Buffer, usize)>,
    ) {
        self.results.clear();
        for (buffer, floats) in results {
            let start = self.floats();
            encoder.copy_buffer_to_buffer(buffer, 0, &self.staging, 4 * start as u64, 4 * floats as u64);
            self.results.push(start..start + floats);
        }
        if self.floats() == 0 {
            // The map is how the step's end is noticed, so it must wait for something in the step.
            encoder.clear_buffer(&self.staging, 0, Some(4));
        }
    }

    /// Submits commands that end with those of the last [`Self::encode`].
    pub fn submit(&mut self, context: &Context, commands: impl Iterator<Item = wgpu::CommandBuffer>) {
        if std::mem::replace(&mut self.claimed, true) {
            // The last step failed halfway.
            self.staging.unmap();
        }
        context.queue.submit(commands);
        self.mapped = Arc::default();
        let mapped = self.mapped.clone();
        self.staging.map_async(wgpu::MapMode::Read, self.bytes(), move |outcome| drop(mapped.set(outcome)));
    }

    pub fn poll(&mut self, context: &Context, slice: Slice) -> Result<Progress> {
        let lost = |cause: &dyn std::fmt::Display| {
            error!(DeviceLost, "{} failed ({cause}): go on in a new runtime", context.name)
        };
        let timeout = slice.deadline.saturating_duration_since(Instant::now());
        let how = if slice.may_wait {
            PollType::Wait { submission_index: None, timeout: Some(timeout) }
        } else {
            PollType::Poll
        };
        match context.device.poll(how) {
            Ok(_) | Err(wgpu::PollError::Timeout) => {}
            Err(cause) => return Err(lost(&cause)),
        }
        let Some(outcome) = self.mapped.get() else { return Ok(Progress::Waiting) };
        self.claimed = false;
        outcome.as_ref().map_err(|cause| lost(cause))?;
        let view = self.staging.get_mapped_range(self.bytes()).map_err(|cause| lost(&cause))?;
        let floats = self.floats();
        bytemuck::cast_slice_mut(&mut self.host[..floats]).copy_from_slice(&view[..4 * floats]);
        drop(view);
        self.staging.unmap();
        Ok(Progress::Done)
    }

    pub fn result(&self, index: usize) -> &[f32] {
        &self.host[self.results[index].clone()]
    }

    fn floats(&self) -> usize {
        self.results.last().map_or(0, |result| result.end)
    }

    fn bytes(&self) -> Range<u64> {
        0..4 * self.floats().max(1) as u64
    }
}
