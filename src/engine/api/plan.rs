//! A model's memory, known before it is loaded.

use std::fmt::Write;
use std::path::Path;

use crate::backend::{Footprint, cpu, gpu};
use crate::cache::Pools;
use crate::engine::memory::with_engine;
use crate::error::{Result, ensure};
use crate::families;
use crate::formats::file_names::CONFIG;
use crate::formats::{Checkpoint, EmbedderConfig, Loan};
use crate::ir::{Graph, Id, PAGE_TOKENS, Plan, Store};
use crate::nn::Outline;
use crate::options::PlanOptions;
use crate::pipeline::ComponentBlueprint;

/// What a model would take, from [`plan`]. It leaves out the tokenizer.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct MemoryPlan {
    /// The tokens that [`Memory::session_bytes`] is for.
    pub context: usize,
    /// The tokens that sliding-window layers see, or 0 if there are none.
    pub window: usize,
    /// On the CPU.
    pub cpu: Memory,
    /// On a GPU.
    pub gpu: Memory,
    /// A table, for people, of each activation slot's offset and of the ops during which each value lives in it.
    pub layout: String,
}

/// Sizes on one back end.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Memory {
    /// Taken at load.
    pub weight_bytes: u64,
    /// Taken at load too, and shared by all sessions. It doesn't grow with the context.
    pub activation_bytes: u64,
    /// The keys and values that a session keeps for good.
    pub kv_bytes_per_token: u64,
    /// The keys and values that a session keeps only within the window.
    pub window_bytes_per_token: u64,
    /// One copy of the recurrent state.
    pub state_bytes: u64,
    /// The most that one session of `context` tokens holds while it runs, with its checkpoints and outputs. A job
    /// that replaces its tokens, such as a restore, holds the old pages too until it ends. A speech model's has the
    /// codec's pages too, and for a model that hears it is one job's, without its audio. For an encoder it is what a full step of texts holds.
    pub session_bytes: u64,
}

/// Plans from a model's config.json and the headers of its weights. The config alone is enough.
pub fn plan(path: impl AsRef<Path>, options: &PlanOptions) -> Result<MemoryPlan> {
    options.check()?;
    let loan = Loan::new(options.model.source.as_ref())?;
    let folder = loan.opener(path.as_ref(), &families::REGISTRY)()?;
    let config = folder.required_config(CONFIG)?;
    let embedder = EmbedderConfig::read(&folder, &config)?;
    let assistant = options.model.assistant.as_ref().map(|path| loan.opener(path.as_ref(), &families::REGISTRY)());
    let blueprint = families::build(
        &folder,
        assistant.transpose()?.as_ref(),
        &config,
        &embedder,
        &options.model,
        Checkpoint::outline,
    )?;
    let graph = &blueprint.graph;
    let outline = &blueprint.outline;
    let most = if outline.is_decoder { outline.positions } else { outline.max_text };
    let context = options.context.map_or(most, |context| context as usize);
    ensure!(context <= most, InvalidArgument, "`context` is {context}, but the model takes at most {most} tokens");
    let threads = options.threads.map_or_else(crate::threads::default_count, |threads| threads as usize);
    let wide = gpu::widened(graph);
    let mut on_cpu = memory(cpu::footprint(graph, threads), graph, outline, context, |pages| pages);
    let mut on_gpu = memory(gpu::footprint(&wide), &wide, outline, context, gpu::room_for);
    for ComponentBlueprint { graph: other, .. } in blueprint.pipeline.iter().flat_map(|pipeline| &pipeline.components) {
        on_cpu.add_component(cpu::footprint(other, threads), other, context, |pages| pages);
        let wide = gpu::widened(other);
        on_gpu.add_component(gpu::footprint(&wide), &wide, context, gpu::room_for);
    }
    Ok(MemoryPlan { context, window: graph.window().unwrap_or(0), cpu: on_cpu, gpu: on_gpu, layout: layout(graph) })
}

impl Memory {
    fn add_component(&mut self, footprint: Footprint, graph: &Graph, tokens: usize, room_for: fn(usize) -> usize) {
        let footprint = with_engine(footprint, graph);
        self.weight_bytes += footprint.weights;
        self.activation_bytes += footprint.activations;
        self.session_bytes += page_bytes(&footprint, graph, tokens, room_for);
    }
}

/// The room in the stores for one sequence of `tokens`.
fn page_bytes(footprint: &Footprint, graph: &Graph, tokens: usize, room_for: fn(usize) -> usize) -> u64 {
    let pages = Pools::new(graph).most_pages(tokens, graph.max_rows);
    Store::ALL.into_iter().map(|store| room_for(pages[store]) as u64 * footprint.page[store]).sum()
}

fn memory(
    footprint: Footprint,
    graph: &Graph,
    outline: &Outline,
    context: usize,
    room_for: fn(usize) -> usize,
) -> Memory {
    let Footprint { weights, activations, page } = with_engine(footprint, graph);
    // A step's texts each begin a page of their own.
    let texts = if outline.is_decoder || graph.uses(Store::Source) { 0 } else { graph.max_rows / 2 * PAGE_TOKENS };
    // The session's tokens and last outputs, a job's copy of them, and the next that the job makes.
    let lists = 3 * (4 * (outline.vocab + outline.hidden) + 5 * context) as u64;
    Memory {
        weight_bytes: weights,
        activation_bytes: activations,
        kv_bytes_per_token: page[Store::Full].div_ceil(PAGE_TOKENS as u64),
        window_bytes_per_token: page[Store::Window].div_ceil(PAGE_TOKENS as u64),
        state_bytes: page[Store::State],
        session_bytes: lists + page_bytes(&footprint, graph, context.max(texts), room_for),
    }
}

fn layout(graph: &Graph) -> String {
    let plan = Plan::new(graph);
    let mut text = String::from("slot      offset       bytes\n");
    for (index, (slot, start)) in plan.slots.iter().zip(cpu::slot_starts(&plan, graph.has_guards)).enumerate() {
        let _ = writeln!(text, "{index:4}{:12}{:12}", 4 * start, 4 * slot.len);
    }
    for (id, program) in graph.programs.iter().enumerate() {
        let _ = writeln!(text, "\nprogram {}\n  op  writes             width  slot  lives until op", program.name);
        for (index, op) in program.ops.iter().enumerate() {
            let place = plan.place(Id::new(id), op.output());
            let name = op.name();
            let width = graph[op.output()].width;
            let slot = place.slot;
            let last = place.ops.end();
            let _ = writeln!(text, "{index:4}  {name:16}{width:8}{slot:6}{last:16}");
        }
    }
    text
}
