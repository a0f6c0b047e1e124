//! Running a model on a text one layer at a time, to learn what each linear module is given.
//!
//! Only one layer's weights and statistics are in memory at once, beside the text's hidden states.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::algebra::add_moments;
use crate::backend::{Device, Executor, Pool, Progress, ROW_GRAIN, Slice, cpu};
use crate::error::{Result, ensure};
use crate::families::{self, Blueprint};
use crate::formats::file_names::TOKENIZER;
use crate::formats::{Checkpoint, Config, EmbedderConfig, Folder, RowReader};
use crate::ir::{
    Attention, Batch, EMBEDDED, Graph, Id, MatrixId, Op, PAGE_TOKENS, ProgramBuilder, STEP_ROWS, StateMove, Store,
};
use crate::memory::Arena;
use crate::options::{CpuKernels, ModelOptions, Weights};
use crate::text::Tokenizer;

/// With fewer, the rounding would fit the text and little else.
const MIN_TOKENS: usize = 2048;

const PROGRAM: crate::ir::ProgramId = Id::new(0);

pub struct Calibration {
    model: Blueprint,
    device: Arc<dyn Device>,
    pool: Arc<Pool>,
    /// Pieces of the text, each of which is one step.
    windows: Vec<Vec<i32>>,
    /// The output of the layer before, for every token.
    hidden: Arena<f32>,
    layer: usize,
}

/// What some modules all take.
pub struct Input {
    /// The names of the modules' tensors.
    pub modules: Vec<Arc<str>>,
    /// The sum of each row's outer product with itself, as a lower triangle.
    pub moments: Arena<f32>,
}

/// Floats keep every module in one op, with its columns in order.
pub fn blueprint(folder: &Folder, config: &Config) -> Result<Blueprint> {
    let options = ModelOptions::default().weights(Weights::Bf16).prediction_head(false);
    families::build(folder, None, config, &EmbedderConfig::read(folder, config)?, &options, Checkpoint::open)
}

impl Calibration {
    pub fn new(folder: &Folder, model: Blueprint, text: &str, most_tokens: usize, pool: &Arc<Pool>) -> Result<Self> {
        let reads_earlier_layers = |op: &Op| {
            matches!(op, Op::Modulate { .. } | Op::Attention { attention: Attention { is_shared: true, .. }, .. })
        };
        ensure!(
            !model.graph.ops().any(reads_earlier_layers),
            Unsupported,
            "a model with per-layer embeddings or shared caches can't be calibrated: quantise it without a text"
        );
        let tokenizer = Tokenizer::read(folder)?.ok_or_else(|| folder.missing(TOKENIZER))?;
        let tokenizer = tokenizer.limited_to(model.outline.vocab);
        let tokens = tokenizer.encode(text, false)?;
        ensure!(
            tokens.len() >= MIN_TOKENS,
            InvalidArgument,
            "the calibration text has {} tokens: give at least {MIN_TOKENS}, and better {most_tokens}",
            tokens.len()
        );
        let room = STEP_ROWS.min(model.outline.max_text).saturating_sub(tokenizer.wrap(&[])?.len()).max(1);
        // A long text is sampled evenly.
        let pieces = tokens.len().div_ceil(room);
        let wanted = most_tokens.div_ceil(room).min(tokens.len().div_ceil(room));
        let piece = |index: usize| tokens.chunks(room).nth(index * pieces / wanted).unwrap_or_default();
        let windows: Vec<_> = (0..wanted).map(|index| tokenizer.wrap(piece(index))).collect::<Result<_>>()?;
        let hidden = Arena::new(windows.iter().map(Vec::len).sum::<usize>() * model.outline.hidden)?;
        Ok(Self { model, device: cpu::open(CpuKernels::Auto, pool)?, pool: pool.clone(), windows, hidden, layer: 0 })
    }

    /// The inputs of the next layer's modules. `check` is called often, and may end the work.
    pub fn next_layer(&mut self, check: &mut dyn FnMut() -> Result<()>) -> Result<Option<Vec<Input>>> {
        if self.layer == self.model.layer_ends.len() {
            return Ok(None);
        }
        let (graph, tapped) = self.layer_graph();
        let graph = Arc::new(graph);
        let width = self.model.outline.hidden;
        let mut executor = self.load(&graph)?;
        let input = |&matrix: &MatrixId| {
            let modules =
                self.model.sources[matrix.index()].tensor.modules().into_iter().map(|(name, _)| name).collect();
            Ok(Input { modules, moments: Arena::new(graph[matrix].cols.pow(2))? })
        };
        let mut inputs = tapped.iter().map(input).collect::<Result<Vec<_>>>()?;
        let mut rest = &mut self.hidden[..];
        for tokens in &self.windows {
            let hidden = rest.split_off_mut(..tokens.len() * width).expect("there is a row for each token");
            let batch = if self.layer == 0 { batch(tokens, &[]) } else { batch(&vec![EMBEDDED; tokens.len()], hidden) };
            executor.begin(&batch)?;
            let slice = || Slice { deadline: Instant::now() + Duration::from_millis(100), may_wait: true };
            while executor.advance(&batch, slice())? != Progress::Done {
                check()?;
            }
            for (index, (input, &matrix)) in inputs.iter_mut().zip(&tapped).enumerate() {
                let cols = graph[matrix].cols;
                add_moments(&mut input.moments, &executor.result(index)[..tokens.len() * cols], cols, &self.pool);
            }
            hidden.copy_from_slice(&executor.result(tapped.len())[..hidden.len()]);
            check()?;
        }
        self.layer += 1;
        Ok(Some(inputs))
    }

    /// A graph whose one program gives the input of each listed matrix, and then the layer's output.
    fn layer_graph(&self) -> (Graph, Vec<MatrixId>) {
        let Blueprint { graph: whole, outline, layer_ends, .. } = &self.model;
        let before = self.layer.checked_sub(1).map(|layer| layer_ends[layer]);
        let (end, output) = layer_ends[self.layer];
        let mut graph = Graph { programs: Vec::new(), ..whole.clone() };
        let mut program = ProgramBuilder::new(&mut graph);
        let mut results = vec![];
        let mut tapped = vec![];
        let mut used = vec![];
        if let Some((_, output)) = before {
            program.repeat(&[Op::Embed { table: outline.embeddings, scale: 1.0, output }]);
        }
        for &op in &whole[outline.encode].ops[before.map_or(0, |(start, _)| start)..end] {
            match op {
                Op::Embed { table, .. } | Op::AddPositions { table, .. } => used.push(table),
                Op::Linear { linear, input, .. } => {
                    used.push(linear.projection.matrix);
                    // Each expert's last product has inputs of its own, and a text has too few of them.
                    if linear.experts.is_none_or(|experts| !experts.own_inputs) {
                        let normed = linear.norm.map_or(input, |norm| program.norm(input, norm));
                        results.push(program.pool(normed));
                        tapped.push(linear.projection.matrix);
                    }
                }
                _ => {}
            }
            program.repeat(&[op]);
        }
        results.push(program.pool(output));
        program.finish("calibrate", &results, STEP_ROWS);
        for (index, matrix) in graph.matrices.iter_mut().enumerate() {
            matrix.rows *= usize::from(used.contains(&Id::new(index)));
        }
        (graph, tapped)
    }

    fn load(&self, graph: &Arc<Graph>) -> Result<Box<dyn Executor>> {
        const RUN: usize = 16 * ROW_GRAIN;
        let mut executor = self.device.create(graph)?;
        let mut reader = RowReader::default();
        for (index, (matrix, source)) in graph.matrices.iter().zip(&self.model.sources).enumerate() {
            for first in (0..matrix.stored_rows()).step_by(RUN) {
                let rows = first..matrix.stored_rows().min(first + RUN);
                let fetched = reader.fetch(&source.tensor, rows, matrix.format.into(), Some(&self.pool))?;
                fetched.hand_to(|rows| executor.write_rows(Id::new(index), rows))?;
            }
        }
        for store in Store::ALL {
            executor.resize(store, if store == Store::State { 1 } else { STEP_ROWS / PAGE_TOKENS })?;
        }
        Ok(executor)
    }
}

/// One whole sequence, with an output for each token.
fn batch(tokens: &[i32], embedded: &[f32]) -> Batch {
    let mut batch = Batch::new(PROGRAM);
    batch.push(tokens, 0).state = Some(StateMove { from: None, to: 0 });
    for store in [Store::Full, Store::Window] {
        batch.set_pages(store, 0..tokens.len().div_ceil(PAGE_TOKENS) as u32);
    }
    batch.embedded.extend(embedded);
    batch.outputs.extend((0..tokens.len()).map(|row| row..row + 1));
    batch
}
