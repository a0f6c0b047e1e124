//! One model's memory on the device.

use std::sync::Arc;

use bytemuck::cast_slice;
use wgpu::Buffer;

use super::context::{BINDINGS, Context};
use super::dispatch::{Dispatch, Resource};
use super::lower::{interim_bytes, scratch_words};
use super::readback::Readback;
use super::stores::{self, Stores};
use super::tiles::{self, Piece, PieceLimit};
use crate::backend::Footprint;
use crate::error::Result;
use crate::ir::{Graph, Op, PAGE_TOKENS, PerStore, Plan, ProgramId, Store, ValueId};
use crate::quant::BLOCK;

/// The first size of a step's buffer, which grows for rows given as embeddings, or for many long sequences.
const STEP_BYTES: usize = 1 << 20;

/// A model that would leave no room for a chat of this length is better off on the CPU.
const LEAST_TOKENS: usize = 2048;

pub struct Buffers {
    pub matrices: Vec<Vec<Piece>>,
    pub stores: Stores,
    pub step: Buffer,
    pub scratch: Buffer,
    plan: Plan,
    slots: Vec<Buffer>,
    vectors: Vec<Buffer>,
    interim: Buffer,
    unused: Buffer,
}

/// Products read a gain as far as the weights are padded.
fn vector_bytes(values: &[f32]) -> usize {
    4 * values.len().next_multiple_of(BLOCK)
}

pub fn footprint(graph: &Graph) -> Footprint {
    let matrices: u64 = graph.matrices.iter().map(|&matrix| tiles::bytes(matrix)).sum();
    let slots: usize = Plan::new(graph).slots.iter().map(|slot| slot.len).sum();
    let floats = slots + scratch_words(graph) + Readback::floats(graph);
    Footprint {
        weights: matrices + graph.vectors.iter().map(|vector| vector_bytes(vector) as u64).sum::<u64>(),
        activations: 4 * floats as u64 + (STEP_BYTES + interim_bytes(graph) + stores::spare_page_bytes(graph)) as u64,
        page: PerStore::new(|store| graph.parts(store).map(|part| stores::page_bytes(graph, part) as u64).sum()),
    }
}

impl Buffers {
    pub fn new(context: &Arc<Context>, graph: &Arc<Graph>, limit: PieceLimit) -> Result<Self> {
        let Footprint { weights, activations, page } = footprint(graph);
        let pages = |store| if store == Store::State { 2 } else { LEAST_TOKENS / PAGE_TOKENS };
        let cache: u64 = Store::ALL.into_iter().map(|store| pages(store) as u64 * page[store]).sum();
        context
            .spare_bytes(&format!("the model with {LEAST_TOKENS} tokens of cache"), weights + activations + cache)?;

        let plan = Plan::new(graph);
        let vector = |values: &Vec<f32>| {
            let buffer = context.storage("vector", vector_bytes(values))?;
            context.queue.write_buffer(&buffer, 0, cast_slice(values));
            Ok(buffer)
        };
        let buffers = Self {
            matrices: graph
                .matrices
                .iter()
                .map(|&matrix| tiles::allocate(context, matrix, limit))
                .collect::<Result<_>>()?,
            stores: Stores::new(context, graph)?,
            step: context.storage("step", STEP_BYTES)?,
            slots: plan.slots.iter().map(|slot| context.storage("activation", 4 * slot.len)).collect::<Result<_>>()?,
            vectors: graph.vectors.iter().map(vector).collect::<Result<_>>()?,
            scratch: context.storage("scratch", 4 * scratch_words(graph))?,
            interim: context.storage("activation", interim_bytes(graph))?,
            unused: context.storage("unused", 0)?,
            plan,
        };
        // Blocks have unused ends, and another load may have come between.
        context.spare_bytes(&format!("{LEAST_TOKENS} tokens of the model's cache"), cache)?;
        Ok(buffers)
    }

    pub fn value(&self, program: ProgramId, value: ValueId) -> &Buffer {
        &self.slots[self.plan.slot(program, value)]
    }

    /// Where the program's [`Op::Given`] has its rows, if it begins with one.
    pub fn given(&self, graph: &Graph, program: ProgramId) -> Option<&Buffer> {
        let Op::Given { output, .. } = graph[program].ops[0] else { return None };
        Some(self.value(program, output))
    }

    pub fn bind(&self, context: &Context, program: ProgramId, dispatch: &Dispatch) -> wgpu::BindGroup {
        let mut buffers = [&self.unused; BINDINGS as usize];
        buffers[0] = &self.step;
        for (buffer, resource) in buffers[1..].iter_mut().zip(&dispatch.resources) {
            *buffer = match *resource {
                Resource::Value(value) => self.value(program, value),
                Resource::Vector(vector) => &self.vectors[vector.index()],
                Resource::Chunks(matrix, piece) => &self.matrices[matrix.index()][piece].chunks,
                Resource::Records(matrix, piece) => &self.matrices[matrix.index()][piece].records,
                Resource::Store(part) => self.stores.buffer(part),
                Resource::Scratch => &self.scratch,
                Resource::Interim => &self.interim,
                Resource::Own(index) => &dispatch.own[index],
                Resource::Unused => &self.unused,
            };
        }
        context.bind_group(buffers, dispatch.writes_store())
    }

    /// Adapters may need more than the model does. Returns the same as [`Self::reserve_step`].
    pub fn reserve_scratch(&mut self, context: &Context, bytes: usize) -> Result<bool> {
        let grows = bytes as u64 > self.scratch.size();
        if grows {
            self.scratch = context.scoped(|| context.storage("scratch", bytes))?;
        }
        Ok(grows)
    }

    /// Returns whether the buffer was replaced, which outdates the bind groups.
    pub fn reserve_step(&mut self, context: &Context, bytes: usize) -> Result<bool> {
        let grows = bytes as u64 > self.step.size();
        if grows {
            self.step = context.scoped(|| context.storage("step", bytes.next_power_of_two()))?;
        }
        Ok(grows)
    }
}
