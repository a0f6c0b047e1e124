//! The kernels of a model's programs. Each op takes the fastest path that its weights and the driver allow.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::Gpu;
use super::context::Context;
use super::dispatch::{Dispatch, Kernel};
use super::features::Features;
use super::low_rank::LoraKernels;
use super::lower::{self, adapted};
use super::pipelines::Compilation;
use super::shortlist;
use super::step::AttentionTiles;
use super::step_rows::{is_too_slow_row_by_row, step_limit};
use super::tiles::PieceLimit;
use crate::backend::StepLimit;
use crate::error::{Error, Result};
use crate::ir::{Batch, Epilogue, Graph, MatrixId, Op, ProgramId};

/// What turns a graph's ops into kernels.
pub struct Lowering {
    graph: Arc<Graph>,
    features: Features,
    limit: PieceLimit,
    /// By index, the matrices whose weights would overflow cooperative matrices.
    oversized: HashSet<usize>,
    context: Arc<Context>,
}

#[derive(Default)]
pub struct Lowered {
    pub kernels: Vec<Kernel>,
    /// Where each op's kernels end.
    pub ends: Vec<usize>,
    pub has_shortlist: bool,
}

pub struct Programs {
    plain: Vec<Lowered>,
    /// `None` if each row attends by itself.
    pub attention_tiles: Option<AttentionTiles>,
    pub step_limit: StepLimit,
    /// The latest that made an op take a slower path.
    pub refusal: Option<Error>,
    /// By program and op: what stands for an op's own kernels before an adapter's, and after them.
    apart: HashMap<(usize, usize), [Vec<Kernel>; 2]>,
    with_loras: Option<LoraKernels>,
    /// The latest step had adapters.
    pub has_loras: bool,
    lowering: Lowering,
}

impl Lowering {
    pub fn new(gpu: &Gpu, features: Features, graph: &Arc<Graph>) -> Self {
        let graph = graph.clone();
        let context = gpu.context.clone();
        Self { graph, features, limit: gpu.piece_limit(), oversized: HashSet::new(), context }
    }

    /// The kernels of the first path, from `best` down, of which the driver has refused none.
    fn first_working(
        &self,
        best: Features,
        lower: impl Fn(Features) -> Result<Vec<Dispatch>>,
    ) -> Result<(Features, Vec<Kernel>)> {
        let mut refusal = None;
        for features in best.descending() {
            let kernels = Kernel::of_each(&self.context, lower(features)?);
            match kernels.iter().try_for_each(|kernel| kernel.pipeline.check()) {
                Ok(()) => return Ok((features, kernels)),
                Err(cause) => refusal = Some(cause),
            }
        }
        Err(refusal.expect("there is a path"))
    }

    fn best_for(&self, op: Op) -> Features {
        match op {
            Op::Linear { linear, .. } if self.oversized.contains(&linear.projection.matrix.index()) => {
                Features { fragments: None, ..self.features }
            }
            _ => self.features,
        }
    }

    /// All attention takes one path, since a step has one list of tiles.
    fn attention_path(&self) -> Result<Features> {
        let lower_all = |features| {
            let mut dispatches = Vec::new();
            for (program, &op) in self.graph.placed_ops().filter(|&(_, &op)| is_attention(op)) {
                dispatches.extend(lower::lower(&self.graph, program, features, self.limit, op)?);
            }
            Ok(dispatches)
        };
        Ok(self.first_working(self.features, lower_all)?.0)
    }

    fn program(&self, id: ProgramId, attention: Features) -> Result<Lowered> {
        let graph = &*self.graph;
        let program = &self.graph[id];
        let mut lowered = Lowered::default();
        // The last op's kernels, if it is a product that adapters never give others.
        let mut before = Vec::new();
        for &op in &program.ops {
            let lower_on = |path| lower::lower(graph, program, path, self.limit, op);
            let kernels = match is_attention(op) {
                true => Kernel::of_each(&self.context, lower_on(attention)?),
                false => self.first_working(self.best_for(op), lower_on)?.1,
            };
            // Queries, keys and values in different formats are several products of one input.
            let is_done =
                |kernel: &Kernel| before.iter().any(|done: &Kernel| done.dispatch.narrows_as(&kernel.dispatch));
            lowered.kernels.extend(kernels.iter().filter(|kernel| !is_done(kernel)).cloned());
            let is_plain = matches!(op, Op::Linear { linear, .. } if linear.epilogue == Epilogue::Store);
            before = if is_plain { kernels } else { Vec::new() };
            lowered.ends.push(lowered.kernels.len());
        }
        let shortlist = shortlist::lower(graph, program).map(|dispatch| Kernel::new(&self.context, dispatch));
        if let Some(shortlist) = shortlist.filter(|kernel| kernel.pipeline.check().is_ok()) {
            lowered.kernels.push(shortlist);
            lowered.has_shortlist = true;
            *lowered.ends.last_mut().expect("an op made the logits") += 1;
        }
        Ok(lowered)
    }

    /// A linear op's product without its activation, and then the activation.
    pub fn apart(&self, op: Op) -> Result<[Vec<Kernel>; 2]> {
        let Op::Linear { linear, input, output } = op else { unreachable!("adapters change only products") };
        let on = |device| adapted::Op { graph: &self.graph, device, linear, input, output };
        let (_, sums) = self.first_working(self.best_for(op), |path| Ok(on(path).bare_product(self.limit)))?;
        let (_, activation) = self.first_working(self.features, |path| Ok(vec![on(path).activation()]))?;
        Ok([sums, activation])
    }
}

fn is_attention(op: Op) -> bool {
    matches!(op, Op::Attention { .. } | Op::LatentAttention { .. })
}

impl Programs {
    pub fn new(lowering: Lowering) -> Result<Self> {
        let mut programs = Self {
            plain: Vec::new(),
            attention_tiles: None,
            step_limit: StepLimit::NONE,
            refusal: None,
            apart: HashMap::new(),
            with_loras: None,
            has_loras: false,
            lowering,
        };
        programs.lower()?;
        Ok(programs)
    }

    /// Chooses each op's kernels anew.
    fn lower(&mut self) -> Result<()> {
        let lowering = &self.lowering;
        let graph = &self.lowering.graph;
        let attention = lowering.attention_path()?;
        let programs = (0..graph.programs.len()).map(|index| lowering.program(ProgramId::new(index), attention));
        self.plain = programs.collect::<Result<_>>()?;
        self.attention_tiles = attention.tiled.then(|| lower::attention_tiles(graph, &attention));
        self.step_limit = step_limit(graph, &self.plain, self.attention_tiles, lowering.features.kind);
        self.apart.clear();
        self.with_loras = None;
        Ok(())
    }

    /// Compiles the essential kernels. It compiles all if there are no `threads` to do so later, or if a step couldn't
    /// afford to meet a refusal.
    pub fn compile_ahead(&mut self, threads: usize) -> Result<()> {
        let takes_all = threads == 0 || is_too_slow_row_by_row(&self.lowering.graph, self.lowering.features.kind);
        loop {
            let due = self.all().filter(|kernel| takes_all || kernel.dispatch.is_essential());
            Compilation::finish(&self.lowering.context, due.map(|kernel| &kernel.pipeline), threads)?;
            if !self.avoid_refused()? {
                return Ok(());
            }
        }
    }

    /// Keeps a matrix from cooperative matrices.
    pub fn avoid_narrowing(&mut self, matrix: MatrixId) -> Result<()> {
        let Lowering { oversized, context, .. } = &mut self.lowering;
        if oversized.is_empty() {
            context.warn(format!("{} multiplies some weights more slowly: they would overflow an f16", context.name));
        }
        oversized.insert(matrix.index());
        self.lower()
    }

    /// Returns whether the driver had refused any of the chosen kernels. Those that replace them may be uncompiled.
    pub fn avoid_refused(&mut self) -> Result<bool> {
        let mut chosen = self.all().chain(self.apart.values().flatten().flatten());
        let Some(refusal) = chosen.find_map(|kernel| kernel.pipeline.check().err()) else { return Ok(false) };
        drop(chosen);
        self.refusal = Some(refusal);
        self.lower().map(|()| true)
    }

    /// Returns whether the batch takes the same kernels as the step before, if it has the same program.
    pub fn choose(&mut self, batch: &Batch) -> Result<bool> {
        let had_loras = std::mem::replace(&mut self.has_loras, !batch.loras.is_empty());
        self.with_loras.take_if(|with_loras| with_loras.is_stale() || self.has_loras && !with_loras.serves(batch));
        if !self.has_loras || self.with_loras.is_some() {
            return Ok(had_loras == self.has_loras);
        }
        let lowering = &self.lowering;
        let program = batch.program.index();
        let apart = |index: usize| {
            let kernels = match self.apart.entry((program, index)) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(place) => place.insert(lowering.apart(lowering.graph[batch.program].ops[index])?),
            };
            Ok(kernels.clone())
        };
        self.with_loras = Some(LoraKernels::new(&lowering.graph, batch, &self.plain[program], apart)?);
        Ok(false)
    }

    pub fn plain(&self, program: ProgramId) -> &Lowered {
        &self.plain[program.index()]
    }

    pub fn all(&self) -> impl Iterator<Item = &Kernel> {
        self.plain.iter().flat_map(|program| &program.kernels)
    }

    /// The kernels of the latest step.
    pub fn kernels(&mut self, program: ProgramId) -> &mut [Kernel] {
        match &mut self.with_loras {
            Some(with_loras) if self.has_loras => &mut with_loras.kernels,
            _ => &mut self.plain[program.index()].kernels,
        }
    }

    pub fn drop_bind_groups(&mut self) {
        self.with_loras = None;
        for kernel in self.plain.iter_mut().flat_map(|program| &mut program.kernels) {
            kernel.bind_group = None;
        }
    }
}

impl Lowered {
    /// Each op's kernels.
    pub fn by_op(&self) -> impl Iterator<Item = &[Kernel]> {
        let starts = [0].into_iter().chain(self.ends.iter().copied());
        starts.zip(&self.ends).map(|(start, &end)| &self.kernels[start..end])
    }
}
