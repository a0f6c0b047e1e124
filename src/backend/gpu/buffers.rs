//! One model's memory on the device.

use bytemuck::cast_slice;
use wgpu::Buffer;

use super::context::{BINDINGS, Context};
use super::lower::Resource;
use super::step::MAX_PARTIALS;
use super::tiles::{self, Part};
use crate::error::Result;
use crate::ir::{Graph, Op, PAGE_TOKENS, PageCopy, Plan, ValueId};
use crate::options::Kv;
use crate::quant::BLOCK;

/// Growing a cache copies it and rebuilds its bind groups, so it doubles, and starts with this many pages.
const FIRST_PAGES: usize = 16;

pub struct Buffers {
    pub matrices: Vec<Vec<Part>>,
    pub pages: usize,
    pub step: Buffer,
    plan: Plan,
    slots: Vec<Buffer>,
    vectors: Vec<Buffer>,
    caches: Vec<Buffer>,
    /// For each cache.
    page_bytes: Vec<usize>,
    /// A buffer can't be copied to itself, so a page goes by way of this one.
    spare_page: Buffer,
    partials: Buffer,
    unused: Buffer,
}

impl Buffers {
    pub fn new(context: &Context, graph: &Graph, part_bytes: usize) -> Result<Self> {
        let plan = Plan::new(graph);
        let quad_bytes = match graph.kv {
            Kv::F16 => 8,
            Kv::F32 => 16,
        };
        let page_bytes =
            graph.caches.iter().map(|cache| 2 * cache.kv_heads * PAGE_TOKENS * cache.head_dim.div_ceil(4) * quad_bytes);
        let page_bytes: Vec<_> = page_bytes.collect();
        let partial_floats = graph.ops().map(|op| match op {
            Op::Attention { attention, .. } => MAX_PARTIALS * attention.heads * (graph[attention.cache].head_dim + 2),
            _ => 0,
        });
        let vector = |values: &Vec<f32>| {
            // Products read a gain as far as the weights are padded.
            let buffer = context.storage("vector", 4 * values.len().next_multiple_of(BLOCK))?;
            context.queue.write_buffer(&buffer, 0, cast_slice(values));
            Ok(buffer)
        };
        Ok(Self {
            matrices: graph
                .matrices
                .iter()
                .map(|&matrix| tiles::allocate(context, matrix, part_bytes))
                .collect::<Result<_>>()?,
            pages: 0,
            step: context.storage("step", 0)?,
            slots: plan.slot_lens.iter().map(|len| context.storage("activation", 4 * len)).collect::<Result<_>>()?,
            vectors: graph.vectors.iter().map(vector).collect::<Result<_>>()?,
            caches: page_bytes.iter().map(|_| context.storage("KV cache", 0)).collect::<Result<_>>()?,
            spare_page: context.storage("KV cache", page_bytes.iter().copied().max().unwrap_or(0))?,
            partials: context.storage("attention", 4 * partial_floats.max().unwrap_or(0))?,
            unused: context.storage("unused", 0)?,
            page_bytes,
            plan,
        })
    }

    pub fn value(&self, value: ValueId) -> &Buffer {
        &self.slots[self.plan.slot(value)]
    }

    pub fn bind(&self, context: &Context, resources: &[Resource]) -> wgpu::BindGroup {
        let mut buffers = [&self.unused; BINDINGS as usize];
        buffers[0] = &self.step;
        for (buffer, resource) in buffers[1..].iter_mut().zip(resources) {
            *buffer = match *resource {
                Resource::Value(value) => self.value(value),
                Resource::Vector(vector) => &self.vectors[vector.index()],
                Resource::Tiles(matrix, part) => &self.matrices[matrix.index()][part].tiles,
                Resource::Scales(matrix, part) => &self.matrices[matrix.index()][part].scales,
                Resource::Cache(cache) => &self.caches[cache.index()],
                Resource::Partials => &self.partials,
                Resource::Unused => &self.unused,
            };
        }
        context.bind_group(buffers)
    }

    /// Returns whether a buffer was replaced, which outdates the bind groups.
    pub fn reserve_step(&mut self, context: &Context, bytes: usize) -> Result<bool> {
        let grows = bytes as u64 > self.step.size();
        if grows {
            self.step = context.scoped(|| context.storage("step", bytes.max(1 << 18).next_power_of_two()))?;
        }
        Ok(grows)
    }

    /// Likewise.
    pub fn reserve_pages(&mut self, context: &Context, pages: usize) -> Result<bool> {
        if pages <= self.pages {
            return Ok(false);
        }
        let most = context.binding_bytes / self.page_bytes.iter().copied().max().unwrap_or(1);
        let pages = (2 * self.pages).max(FIRST_PAGES).min(most).max(pages);
        self.caches = context.scoped(|| {
            let mut encoder = context.device.create_command_encoder(&Default::default());
            let grow = |(old, page_bytes): (&Buffer, &usize)| {
                let new = context.storage("KV cache of one layer", pages * page_bytes)?;
                encoder.copy_buffer_to_buffer(old, 0, &new, 0, (self.pages * page_bytes) as u64);
                Ok(new)
            };
            let caches = self.caches.iter().zip(&self.page_bytes).map(grow).collect::<Result<_>>()?;
            context.queue.submit([encoder.finish()]);
            Ok(caches)
        })?;
        self.pages = pages;
        Ok(true)
    }

    pub fn copy_pages(&self, context: &Context, copies: &[PageCopy]) -> wgpu::CommandBuffer {
        let mut encoder = context.device.create_command_encoder(&Default::default());
        for (cache, &bytes) in self.caches.iter().zip(&self.page_bytes) {
            let bytes = bytes as u64;
            for copy in copies {
                encoder.copy_buffer_to_buffer(cache, u64::from(copy.from) * bytes, &self.spare_page, 0, bytes);
                encoder.copy_buffer_to_buffer(&self.spare_page, 0, cache, u64::from(copy.to) * bytes, bytes);
            }
        }
        encoder.finish()
    }
}
