//! Timing each op on the device, for a profile.

use std::sync::Arc;
use std::time::{Duration, Instant};

use wgpu::BufferUsages;

use super::context::Context;
use super::pipelines::Compilation;
use super::readback::ReadbackBuffer;
use super::shader::{Shader, shader, wgsl};
use crate::backend::{Limits, Profile};
use crate::error::{Result, ensure};
use crate::ir::{Batch, Graph};

/// More than any GPU's caches hold, where a buffer can be that large.
const READ_BYTES: usize = 512 << 20;
const READINGS: usize = 32;

/// The bytes that a workgroup of `stream.wgsl` reads: 256 threads that each load 8 times 16.
const WORKGROUP_BYTES: usize = 32 << 10;

/// A GPU takes a fifth of a second to reach its full clock.
const MEASURING_TIME: Duration = Duration::from_millis(300);

/// An op's time includes the wait before it, and that of its timestamp.
pub struct Timer {
    pub profile: Profile,
    queries: wgpu::QuerySet,
    resolved: wgpu::Buffer,
    staging: ReadbackBuffer,
}

impl Timer {
    /// Of the device's limits it measures only that of memory.
    pub fn new(context: &Arc<Context>, graph: &Graph) -> Result<Self> {
        let count = 1 + graph.programs.iter().map(|program| program.ops.len()).max().unwrap_or(0).max(1);
        ensure!(
            context.device.features().contains(wgpu::Features::TIMESTAMP_QUERY_INSIDE_PASSES)
                && count <= wgpu::QUERY_SET_MAX_QUERIES as usize,
            Unsupported,
            "{} has no timestamps for {count} ops: profile on the CPU",
            context.name
        );
        let descriptor = wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count: count as u32 };
        let queries = context.device.create_query_set(&descriptor);
        let mut staging = ReadbackBuffer::new(context, 8 * count);
        let resolved = context.buffer("timestamps", 8 * count, BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC);

        let bytes = reading_rate(context, &mut staging)?;
        let unknown = f64::INFINITY;
        let limits = Limits { bytes, float_products: unknown, byte_products: unknown, nibble_products: unknown };
        Ok(Self { profile: Profile::new(limits), queries, resolved, staging })
    }

    /// Call before the first kernel, and after each. `op_ends` has the kernels that are done when each op is.
    pub fn stamp(&self, pass: &mut wgpu::ComputePass<'_>, op_ends: &[usize], kernels_done: usize) {
        for (ops_done, _) in (0..).zip([&0].into_iter().chain(op_ends)).filter(|&(_, &end)| end == kernels_done) {
            pass.write_timestamp(&self.queries, ops_done);
        }
    }

    /// Call after submitting a step of this many ops.
    pub fn fetch(&mut self, context: &Context, ops: usize) {
        let mut encoder = context.encoder();
        encoder.resolve_query_set(&self.queries, 0..ops as u32 + 1, &self.resolved, 0);
        self.staging.copy(&mut encoder, &self.resolved, 0..8 * (ops + 1), 0);
        self.staging.fetch(context, encoder, 8 * (ops + 1));
    }

    /// Call when that step has ended.
    pub fn record(&mut self, context: &Context, graph: &Graph, batch: &Batch) -> Result<()> {
        self.staging.wait(context)?;
        let view = self.staging.view(context)?;
        let stamps: &[u64] = bytemuck::cast_slice(&view);
        let whole = context.time_between([stamps[0], stamps[stamps.len() - 1]]);
        ensure!(whole.is_some(), Unsupported, "{} wrote no timestamps: profile on the CPU", context.name);
        for (op, stamps) in stamps.windows(2).enumerate() {
            self.profile.record(
                graph,
                batch,
                op,
                context.time_between([stamps[0], stamps[1]]).unwrap_or_default(),
                true,
            );
        }
        Ok(())
    }
}

pub fn stream_shader() -> Shader {
    shader!("stream").size("THREADS", 256).size("LOADS", WORKGROUP_BYTES / 256 / 16)
}

/// In bytes a second.
fn reading_rate(context: &Arc<Context>, staging: &mut ReadbackBuffer) -> Result<f64> {
    let bytes = READ_BYTES.min(context.binding_bytes);
    let pipeline = context.pipelines.get(&stream_shader(), false);
    Compilation::finish(context, [&pipeline].into_iter(), 0)?;
    pipeline.check()?;
    let input = context.storage("profile", bytes)?;
    let output = context.storage("profile", 0)?;
    let group = context.bind_group([&input, &output, &input, &input, &input, &input, &input], false);
    let began = Instant::now();
    let mut least = f64::MAX;
    while began.elapsed() < MEASURING_TIME || least == f64::MAX {
        let mut encoder = context.encoder();
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(pipeline.compiled().expect("it was just compiled"));
        pass.set_bind_group(0, &group, &[]);
        (0..READINGS).for_each(|_| pass.dispatch_workgroups((bytes / WORKGROUP_BYTES) as u32, 1, 1));
        drop(pass);
        let start = Instant::now();
        staging.fetch(context, encoder, 0);
        staging.wait(context)?;
        least = least.min(start.elapsed().as_secs_f64());
    }
    Ok((READINGS * bytes) as f64 / least)
}
