//! The specification of every op: scalar loops with f64 sums, and no memory plan.

mod attention;
mod experts;
mod math;
mod recurrent;
mod stores;

use std::collections::HashMap;
use std::slice;
use std::sync::Arc;

use math::{Row, activate, add, dot, mean, norm};
use stores::Stores;

use super::{Device, Executor, Footprint, PageReader, Progress, RowSource, Slice};
use crate::error::Result;
use crate::ir::{
    Batch, EMBEDDED, Epilogue, Graph, Linear, LoraWeights, LowRank, MatrixId, Op, PageId, Part, PerStore, Segment,
    Store, ValueId,
};
use crate::memory::Arena;

pub struct Reference;

impl Device for Reference {
    fn name(&self) -> String {
        "reference".into()
    }

    fn footprint(&self, graph: &Graph) -> Footprint {
        let floats = |count: usize| 4 * count as u64;
        Footprint {
            weights: graph.matrices.iter().map(|matrix| floats(matrix.stored_rows() * matrix.cols)).sum(),
            activations: (graph.values.iter())
                .map(|shape| floats(shape.rows.count(graph.max_rows, graph.max_rows) * shape.width))
                .sum(),
            page: PerStore::new(|store| graph.parts(store).map(|part| floats(stores::len(graph, part))).sum()),
        }
    }

    fn create(&self, graph: &Arc<Graph>) -> Result<Box<dyn Executor>> {
        let matrices = graph.matrices.iter().map(|matrix| Arena::new(matrix.stored_rows() * matrix.cols));
        Ok(Box::new(ReferenceExecutor {
            matrices: matrices.collect::<Result<_>>()?,
            stores: Stores::new(graph),
            values: vec![Vec::new(); graph.values.len()],
            results: Vec::new(),
            next_op: 0,
            graph: graph.clone(),
        }))
    }

    fn create_lora(&self, _: &Arc<Graph>, changes: &[LowRank]) -> Result<LoraWeights> {
        let factors = |change: &LowRank| {
            change.factors.each_ref().map(|(matrix, bytes)| {
                let mut values = vec![0.0; matrix.rows * matrix.cols];
                matrix.format.decode(bytes, &mut values);
                values
            })
        };
        Ok(LoraWeights(Arc::new(
            changes.iter().map(|change| (change.matrix.index(), factors(change))).collect::<Changes>(),
        )))
    }
}

/// An adapter's down and up factors, by the index of the matrix.
type Changes = HashMap<usize, [Vec<f32>; 2]>;

struct ReferenceExecutor {
    graph: Arc<Graph>,
    matrices: Vec<Arena<f32>>,
    stores: Stores,
    values: Vec<Vec<Row>>,
    results: Vec<Vec<f32>>,
    next_op: usize,
}

impl Executor for ReferenceExecutor {
    fn write_rows(&mut self, id: MatrixId, source: &dyn RowSource) -> Result<()> {
        let matrix = self.graph[id];
        for row in source.rows() {
            matrix.format.decode(&source.row(row), &mut self.matrices[id.index()][row * matrix.cols..][..matrix.cols]);
        }
        Ok(())
    }

    fn resize(&mut self, store: Store, pages: usize) -> Result<()> {
        self.stores.resize(store, pages);
        Ok(())
    }

    fn fetch(&mut self, store: Store, pages: &[PageId]) -> Result<Box<dyn PageReader>> {
        Ok(Box::new(self.stores.extract(store, pages)))
    }

    fn write_page(&mut self, part: Part, page: PageId, plain: &[u8]) -> Result<()> {
        self.stores.write(part, page, plain);
        Ok(())
    }

    fn begin(&mut self, batch: &Batch) -> Result<Progress> {
        batch.assert_fits(&self.graph, self.stores.sizes);
        batch.copies.iter().for_each(|&copy| self.stores.copy(copy));
        self.next_op = 0;
        Ok(Progress::Paused)
    }

    /// One op a call, whatever the slice.
    fn advance(&mut self, batch: &Batch, _: Slice) -> Result<Progress> {
        let graph = self.graph.clone();
        let program = &graph[batch.program];
        let op = program.ops[self.next_op];
        self.values[op.output().index()] = self.evaluate(op, batch);
        self.next_op += 1;
        if self.next_op < program.ops.len() {
            return Ok(Progress::Paused);
        }
        self.results = program.results.iter().map(|&result| self.values[result.index()].concat()).collect();
        Ok(Progress::Done)
    }

    fn result(&self, index: usize) -> &[f32] {
        &self.results[index]
    }
}

impl ReferenceExecutor {
    fn matrix_row(&self, id: MatrixId, row: usize) -> &[f32] {
        let cols = self.graph[id].cols;
        &self.matrices[id.index()][row * cols..][..cols]
    }

    fn evaluate(&mut self, op: Op, batch: &Batch) -> Vec<Row> {
        let graph = &*self.graph;
        let values = &self.values;
        let value = |id: ValueId| &values[id.index()][..];
        let added = |new: Vec<Row>| new.iter().zip(value(op.output())).map(|(new, old)| add(new, old)).collect();
        match op {
            Op::Embed { table, scale, .. } => {
                let mut given = batch.embedded.chunks(graph[table].cols);
                let row = |&token: &i32| match token {
                    EMBEDDED => given.next().expect("a row for each embedded token").to_vec(),
                    _ => self.matrix_row(table, token as usize).iter().map(|value| value * scale).collect(),
                };
                batch.tokens.iter().map(row).collect()
            }
            Op::Given { output, .. } => batch.given.chunks(graph[output].width).map(<[f32]>::to_vec).collect(),
            Op::AddPositions { table, pair_offset, .. } => {
                let looked_up = |row: usize| {
                    let segment = batch.segment_of(row);
                    let offset = if segment.is_second_text(row) { pair_offset } else { 0 };
                    self.matrix_row(table, segment.position_of(row) + offset).to_vec()
                };
                added((0..batch.tokens.len()).map(looked_up).collect())
            }
            Op::Norm { norm: which, accumulate, factor, input, .. } => {
                let normed = value(input).iter().map(|row| norm(graph, which, row)).collect();
                let factor = factor.map_or(1.0, |factor| graph[factor][0]);
                let sums: Vec<Row> = if accumulate { added(normed) } else { normed };
                sums.iter().map(|row| row.iter().map(|sum| sum * factor).collect()).collect()
            }
            Op::Modulate { modulation, projected, embeddings, value: modulated } => {
                let first = graph[modulation.first_column][0] as usize;
                let modulate = |(index, row): (usize, &Row)| {
                    let part = |whole: ValueId| &value(whole)[index][first..][..row.len()];
                    let normed = norm(graph, modulation.norm, part(projected));
                    let embedding = |col: usize| embeddings.map_or(0.0, |embeddings| part(embeddings)[col]);
                    (0..row.len())
                        .map(|col| row[col] * (normed[col] + modulation.embedding_scale * embedding(col)))
                        .collect()
                };
                value(modulated).iter().enumerate().map(modulate).collect()
            }
            Op::Linear { linear: linear @ Linear { experts: Some(experts), .. }, input, .. } => {
                let cols = graph[linear.projection.matrix].cols;
                let for_token = |(index, row): (usize, &Row)| {
                    let expert = |choice| experts.routes.map_or(choice, |routes| value(routes)[index][choice] as usize);
                    let choices = (0..experts.routing.choices).map(expert).zip(row.chunks(cols).cycle());
                    choices.flat_map(|(expert, input)| self.linear(linear, expert, input, None)).collect()
                };
                value(input).iter().enumerate().map(for_token).collect()
            }
            Op::Linear { linear, input, .. } => {
                let product = |(index, row): (usize, &Row)| {
                    let lora = batch.adapted_rows(graph[input].rows, index..index + 1).next();
                    let changes = lora.map(|(_, lora)| lora.held::<Changes>());
                    self.linear(
                        linear,
                        0,
                        row,
                        changes.and_then(|changes| changes.get(&linear.projection.matrix.index())),
                    )
                };
                let products = value(input).iter().enumerate().map(product).collect();
                match (linear.epilogue, linear.first_output) {
                    (Epilogue::Accumulate, _) => added(products),
                    (_, 0) => products,
                    _ => value(op.output()).iter().zip(products).map(|(old, new)| [&old[..], &new].concat()).collect(),
                }
            }
            Op::Reorder { order, input, .. } => {
                value(input).iter().map(|row| graph[order].iter().map(|&col| row[col as usize]).collect()).collect()
            }
            Op::Reshape { input, output } => {
                value(input).concat().chunks(graph[output].width).map(<[f32]>::to_vec).collect()
            }
            Op::Snake { parameters, input, .. } => {
                let (frequencies, sizes) = graph[parameters].split_at(graph[input].width);
                let snake = |(&x, (&frequency, &size)): (&f32, (&f32, &f32))| {
                    (f64::from(x) + f64::from(size) * f64::from(x * frequency).sin().powi(2)) as f32
                };
                value(input)
                    .iter()
                    .map(|row| row.iter().zip(frequencies.iter().zip(sizes)).map(snake).collect())
                    .collect()
            }
            Op::Unfold { unfolding, input, .. } => recurrent::unfold(unfolding, value(input), batch, &mut self.stores),
            Op::Surround { stride, input, .. } => {
                let zeros = vec![0.0; graph[input].width];
                let of_segment = |segment: &Segment| {
                    let rows = &value(input)[segment.samples(graph[input].rows.each())];
                    let padded = [slice::from_ref(&zeros), rows, slice::from_ref(&zeros)].concat();
                    Vec::from_iter(padded.windows(3).step_by(stride).map(<[Row]>::concat))
                };
                batch.segments.iter().flat_map(of_segment).collect()
            }
            Op::WriteCache { cache, value: heads } => {
                attention::write_cache(graph, cache, value(heads), 0, batch, &mut self.stores);
                value(heads).to_vec()
            }
            Op::Attention { attention, qkv, .. } => {
                attention::attend(graph, attention, graph[qkv].rows, value(qkv).to_vec(), batch, &mut self.stores)
            }
            Op::LatentAttention { attention, queries, rotated, entries, .. } => {
                let inputs = [queries, rotated, entries].map(value);
                attention::attend_to_latents(graph, attention, inputs, batch, &mut self.stores)
            }
            Op::SelectiveScan { scan, input, gates, .. } => {
                recurrent::selective_scan(graph, scan, [value(input), value(gates)], batch, &mut self.stores)
            }
            Op::Convolve { convolution, input, .. } => {
                recurrent::convolve(graph, convolution, value(input), batch, &mut self.stores)
            }
            Op::DeltaRule { rule, qkv, gates, .. } => {
                recurrent::delta_rule(graph, rule, [value(qkv), value(gates)], batch, &mut self.stores)
            }
            Op::Route { routing, logits, .. } => {
                value(logits).iter().map(|row| experts::route(graph, routing, row)).collect()
            }
            Op::Combine { routing, scales, accumulate, routes, chosen, shared, .. } => {
                let scales = scales.map(|scales| &graph[scales][..]);
                let mix = |row: usize| {
                    let shared = shared.map_or(&[][..], |shared| &value(shared)[row]);
                    experts::combine(routing, scales, &value(routes)[row], &value(chosen)[row], shared)
                };
                let sums = (0..batch.tokens.len()).map(mix).collect();
                if accumulate { added(sums) } else { sums }
            }
            Op::Pool { input, .. } => {
                let mean = |rows: &[Row], col: usize| mean(rows.iter().map(|row| f64::from(row[col]))) as f32;
                let pool = |rows: &[Row]| (0..rows[0].len()).map(|col| mean(rows, col)).collect();
                batch.outputs.iter().map(|rows| pool(&value(input)[rows.clone()])).collect()
            }
        }
    }

    fn linear(&self, linear: Linear, expert: usize, row: &[f32], change: Option<&[Vec<f32>; 2]>) -> Row {
        let graph = &*self.graph;
        let id = linear.projection.matrix;
        let input = linear.norm.map_or_else(|| row.to_vec(), |which| norm(graph, which, row));
        let bias = |row: usize| linear.projection.bias.map_or(0.0, |bias| f64::from(graph[bias][row]));
        let first_row = expert * graph[id].expert_stride();
        let rows = (first_row..).take(graph[id].rows);
        let mut sums: Vec<f64> = rows.map(|row| dot(self.matrix_row(id, row), &input) + bias(row)).collect();
        if let Some([down, up]) = change {
            let shrunk: Row = down.chunks(input.len()).map(|down| dot(down, &input) as f32).collect();
            sums.iter_mut().zip(up.chunks(shrunk.len())).for_each(|(sum, up)| *sum += dot(up, &shrunk));
        }
        sums.iter_mut().for_each(|sum| *sum *= f64::from(linear.factor));
        match linear.epilogue {
            Epilogue::Store | Epilogue::Accumulate => sums.iter().map(|&sum| sum as f32).collect(),
            Epilogue::Activate(function) => sums.iter().map(|&sum| activate(function, sum) as f32).collect(),
            Epilogue::Gate(function) => {
                sums.chunks(2).map(|pair| math::gate(function, pair[0], pair[1]) as f32).collect()
            }
        }
    }
}
