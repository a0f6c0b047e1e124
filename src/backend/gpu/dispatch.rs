//! One run of a shader: on which buffers, over what grid, and in which steps.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::context::Context;
use super::pipelines::Pipeline;
use super::shader::Shader;
use super::step::{AttentionMode, StepShape};
use crate::ir::{MatrixId, Part, Routing, Rows, ValueId, VectorId};

#[derive(Clone, Copy, PartialEq)]
pub enum Resource {
    Value(ValueId),
    Vector(VectorId),
    /// A matrix and the index of one of its pieces.
    Chunks(MatrixId, usize),
    Records(MatrixId, usize),
    /// All pages of a cache or a state.
    Store(Part),
    /// What one dispatch of an op leaves for the next, such as a plan of experts or the partials of split attention.
    Scratch,
    /// Another, for a product's narrowed input, or for attention's queries.
    Interim,
    /// One of [`Dispatch::own`].
    Own(usize),
    Unused,
}

/// One side of a grid.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    Fixed(usize),
    /// A workgroup for each so many rows.
    Rows(Rows, usize),
    Segments,
    AttentionTiles,
    /// For each KV head, a workgroup for each so many `queries` of the tallest tile.
    TileParts {
        kv_heads: usize,
        group: usize,
        queries: usize,
    },
    Splits,
    /// A workgroup for each choice of each token.
    Choices(Routing),
    /// Of so many rows.
    ExpertTiles(Routing, usize),
}

#[derive(Clone, PartialEq)]
pub enum When {
    Always,
    Rows(Rows, RangeInclusive<usize>),
    Attention(&'static [AttentionMode]),
    /// Some sequence has several rows, and attention has one of these modes.
    RowsAreNotLone(&'static [AttentionMode]),
    Shortlisted,
}

/// A guess at one workgroup's time, in units of the time that reading one weight takes. Steps are cut up by it.
#[derive(Clone, Copy)]
pub enum Work {
    Fixed(usize),
    /// For each position that it sees, up to a window.
    PerPosition(usize, Option<usize>),
    PerSegmentRow(usize),
}

pub struct Dispatch {
    pub shader: Shader,
    /// From binding 1 on: the output, then the inputs.
    pub resources: Vec<Resource>,
    /// Buffers that aren't the model's.
    pub own: Vec<wgpu::Buffer>,
    grid: Vec<Extent>,
    when: When,
    work: Work,
}

/// A dispatch that can be encoded once its pipeline is compiled.
#[derive(Clone)]
pub struct Kernel {
    pub dispatch: Arc<Dispatch>,
    pub pipeline: Arc<Pipeline>,
    /// Built when first needed, and again after a buffer was replaced.
    pub bind_group: Option<wgpu::BindGroup>,
}

impl Kernel {
    pub fn new(context: &Context, dispatch: Dispatch) -> Self {
        let pipeline = context.pipelines.get(&dispatch.shader, dispatch.writes_store());
        Self { dispatch: Arc::new(dispatch), pipeline, bind_group: None }
    }

    pub fn of_each(context: &Context, dispatches: impl IntoIterator<Item = Dispatch>) -> Vec<Self> {
        dispatches.into_iter().map(|dispatch| Self::new(context, dispatch)).collect()
    }
}

/// The most tiles that the choices of `rows` tokens can fall into.
pub fn expert_tiles(routing: Routing, rows: usize, tile_rows: usize) -> usize {
    let choices = rows * routing.choices;
    choices / tile_rows + routing.experts.min(choices)
}

impl Dispatch {
    pub fn new(shader: Shader, resources: &[Resource], grid: &[Extent]) -> Self {
        Self {
            shader,
            resources: resources.to_vec(),
            own: Vec::new(),
            grid: grid.to_vec(),
            when: When::Always,
            work: Work::Fixed(1024),
        }
    }

    pub fn when(self, when: When) -> Self {
        Self { when, ..self }
    }

    pub fn owning<const N: usize>(self, buffers: [&wgpu::Buffer; N]) -> Self {
        Self { own: buffers.map(Clone::clone).into(), ..self }
    }

    pub fn costing(self, work: Work) -> Self {
        Self { work, ..self }
    }

    /// The last binding is written too if it is a store.
    pub fn writes_store(&self) -> bool {
        matches!(self.resources.last(), Some(Resource::Store(_)))
    }

    /// Whether both prepare the same input in the same way, in the same steps.
    pub fn narrows_as(&self, other: &Self) -> bool {
        self.resources[0] == Resource::Interim
            && (&self.shader, &self.resources, &self.grid, &self.when)
                == (&other.shader, &other.resources, &other.grid, &other.when)
    }

    /// Whether loading compiles it: with these, a step of any size can run if the driver refuses all others.
    pub fn is_essential(&self) -> bool {
        matches!(self.when, When::RowsAreNotLone(_)) || self.grid(&StepShape::ONE_ROW).is_some()
    }

    /// `None` if this step doesn't run it.
    pub fn grid(&self, step: &StepShape) -> Option<[u32; 3]> {
        let runs = match &self.when {
            When::Always => true,
            When::Rows(rows, counts) => counts.contains(&step.count(*rows)),
            When::Attention(modes) => modes.contains(&step.attention),
            When::RowsAreNotLone(modes) => modes.contains(&step.attention) && step.count(Rows::Tokens) > step.segments,
            When::Shortlisted => step.is_shortlisted,
        };
        if !runs {
            return None;
        }
        let mut grid = [1; 3];
        for (side, extent) in grid.iter_mut().zip(&self.grid) {
            *side = match *extent {
                Extent::Fixed(count) => count,
                Extent::Rows(rows, each) => step.count(rows).div_ceil(each),
                Extent::Segments => step.segments,
                Extent::AttentionTiles => step.tiles,
                Extent::TileParts { kv_heads, group, queries } => {
                    kv_heads * (step.tallest_tile * group).div_ceil(queries)
                }
                Extent::Splits => step.splits,
                Extent::Choices(routing) => step.count(Rows::Tokens) * routing.choices,
                Extent::ExpertTiles(routing, rows) => expert_tiles(routing, step.count(Rows::Tokens), rows),
            } as u32;
        }
        (!grid.contains(&0)).then_some(grid)
    }

    /// `depth` is the mean length of the rows' sequences.
    pub fn work(&self, step: &StepShape, depth: usize) -> f64 {
        let Some(grid) = self.grid(step) else { return 0.0 };
        let each = match self.work {
            Work::Fixed(work) => work,
            Work::PerPosition(work, window) => work * depth.min(window.unwrap_or(depth)).div_ceil(step.splits),
            Work::PerSegmentRow(work) => work * step.count(Rows::Tokens) / step.segments,
        };
        each as f64 * grid.map(f64::from).iter().product::<f64>()
    }
}
