//! The specification of every op: scalar loops with f64 sums, and no memory plan.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};
use std::sync::Arc;

use half::f16;

use super::{Device, Executor, Progress, Slice};
use crate::error::Result;
use crate::ir::{
    Activation, Attention, Batch, EMBEDDED, Epilogue, Graph, Linear, MatrixId, Norm, NormKind, Op, PAGE_TOKENS, PageId,
    ValueId,
};
use crate::memory::Arena;
use crate::options::Kv;

type Row = Vec<f32>;

pub struct Reference;

impl Device for Reference {
    fn name(&self) -> String {
        "reference".into()
    }

    fn create(&self, graph: &Arc<Graph>) -> Result<Box<dyn Executor>> {
        Ok(Box::new(ReferenceExecutor {
            matrices: graph
                .matrices
                .iter()
                .map(|matrix| Arena::new(matrix.rows * matrix.cols))
                .collect::<Result<_>>()?,
            caches: vec![Vec::new(); graph.caches.len()],
            pages: 0,
            values: vec![Vec::new(); graph.values.len()],
            results: Vec::new(),
            next_op: 0,
            graph: graph.clone(),
        }))
    }
}

struct ReferenceExecutor {
    graph: Arc<Graph>,
    matrices: Vec<Arena<f32>>,
    /// For each cache and each place in a page: the key heads, then the value heads.
    caches: Vec<Vec<Row>>,
    pages: usize,
    values: Vec<Vec<Row>>,
    results: Vec<Vec<f32>>,
    next_op: usize,
}

impl Executor for ReferenceExecutor {
    fn write_rows(&mut self, id: MatrixId, first_row: usize, bytes: &[u8]) -> Result<()> {
        let matrix = self.graph[id];
        let rows = self.matrices[id.index()].chunks_mut(matrix.cols).skip(first_row);
        for (bytes, row) in bytes.chunks(matrix.format.row_bytes(matrix.cols)).zip(rows) {
            matrix.format.decode(bytes, row);
        }
        Ok(())
    }

    fn reserve_pages(&mut self, pages: usize) -> Result<()> {
        self.pages = self.pages.max(pages);
        for cache in &mut self.caches {
            cache.resize(self.pages * PAGE_TOKENS, Row::new());
        }
        Ok(())
    }

    fn begin(&mut self, batch: &Batch) -> Result<Progress> {
        batch.assert_fits(&self.graph, self.pages);
        for cache in &mut self.caches {
            for copy in &batch.copies {
                for token in 0..PAGE_TOKENS {
                    cache[place(&[copy.to], token)] = cache[place(&[copy.from], token)].clone();
                }
            }
        }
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
        self.results = program.results.iter().map(|&result| self.value(result).concat()).collect();
        Ok(Progress::Done)
    }

    fn result(&self, index: usize) -> &[f32] {
        &self.results[index]
    }
}

impl ReferenceExecutor {
    fn value(&self, id: ValueId) -> &[Row] {
        &self.values[id.index()]
    }

    fn matrix_row(&self, id: MatrixId, row: usize) -> &[f32] {
        let cols = self.graph[id].cols;
        &self.matrices[id.index()][row * cols..][..cols]
    }

    fn evaluate(&mut self, op: Op, batch: &Batch) -> Vec<Row> {
        match op {
            Op::Embed { table, .. } => {
                let mut given = batch.embedded.chunks(self.graph[table].cols);
                let row = |&token: &i32| match token {
                    EMBEDDED => given.next().expect("a row for each embedded token").to_vec(),
                    _ => self.matrix_row(table, token as usize).to_vec(),
                };
                batch.tokens.iter().map(row).collect()
            }
            Op::AddPositions { table, value } => {
                let rows = self.value(value).iter().zip(batch.positions());
                rows.map(|(row, position)| add(row, self.matrix_row(table, position))).collect()
            }
            Op::Norm { norm, input, .. } => self.value(input).iter().map(|row| self.norm(norm, row)).collect(),
            Op::Linear { linear, input, output } => {
                let products = self.value(input).iter().map(|row| self.linear(linear, row));
                match linear.epilogue {
                    Epilogue::Accumulate => products.zip(self.value(output)).map(|(new, old)| add(&new, old)).collect(),
                    _ => products.collect(),
                }
            }
            Op::Attention { attention, qkv, .. } => self.attention(attention, self.value(qkv).to_vec(), batch),
            Op::Pool { input, .. } => {
                let mean = |rows: &[Row], col: usize| mean(rows.iter().map(|row| f64::from(row[col]))) as f32;
                let pool = |rows: &[Row]| (0..rows[0].len()).map(|col| mean(rows, col)).collect();
                batch.outputs.iter().map(|rows| pool(&self.value(input)[rows.clone()])).collect()
            }
        }
    }

    fn norm(&self, norm: Norm, row: &[f32]) -> Row {
        let values = || row.iter().map(|&value| f64::from(value));
        let (centre, bias) = match norm.kind {
            NormKind::Rms => (0.0, &vec![0.0; row.len()]),
            NormKind::Layer { bias } => (mean(values()), &self.graph[bias]),
        };
        let spread = (mean(values().map(|value| (value - centre).powi(2))) + f64::from(norm.epsilon)).sqrt();
        let scaled = values().zip(&self.graph[norm.gain]).map(|(value, &gain)| (value - centre) / spread * gain as f64);
        scaled.zip(bias).map(|(value, &bias)| (value + f64::from(bias)) as f32).collect()
    }

    fn linear(&self, Linear { norm, projection, epilogue }: Linear, row: &[f32]) -> Row {
        let input = norm.map_or_else(|| row.to_vec(), |norm| self.norm(norm, row));
        let bias = |feature: usize| projection.bias.map_or(0.0, |bias| f64::from(self.graph[bias][feature]));
        let sums: Vec<f64> = (0..self.graph[projection.matrix].rows)
            .map(|feature| dot(self.matrix_row(projection.matrix, feature), &input) + bias(feature))
            .collect();
        match epilogue {
            Epilogue::Store | Epilogue::Accumulate => sums.iter().map(|&sum| sum as f32).collect(),
            Epilogue::Activate(function) => sums.iter().map(|&sum| activate(function, sum) as f32).collect(),
            Epilogue::Gate(function) => {
                sums.chunks(2).map(|pair| (activate(function, pair[0]) * pair[1]) as f32).collect()
            }
        }
    }

    fn attention(&mut self, attention: Attention, mut qkv: Vec<Row>, batch: &Batch) -> Vec<Row> {
        let shape = self.graph[attention.cache];
        let (heads, kv_heads, dim) = (attention.heads, shape.kv_heads, shape.head_dim);
        let cache = &mut self.caches[attention.cache.index()];

        for (index, (row, position)) in qkv.iter_mut().zip(batch.positions()).enumerate() {
            if let Some(rope) = attention.rope.map(|rope| &self.graph[rope]) {
                let half = rope.frequencies.len();
                for head in row.chunks_mut(dim).take(heads + kv_heads) {
                    for (i, [cosine, sine]) in rope.turns(position).enumerate() {
                        let (x, y) = (head[i], head[i + half]);
                        (head[i], head[i + half]) = (x * cosine - y * sine, y * cosine + x * sine);
                    }
                }
            }
            let stored = row[heads * dim..].iter().map(|&value| match self.graph.kv {
                Kv::F32 => value,
                Kv::F16 => f16::from_f32(value).clamp(f16::MIN, f16::MAX).to_f32(),
            });
            cache[place(batch.page_table(batch.segment_of(index)), position)] = stored.collect();
        }

        let attend = |index: usize, head: usize| {
            let segment = batch.segment_of(index);
            let cached =
                |position, head: usize| &cache[place(batch.page_table(segment), position)][head * dim..][..dim];
            let (query, kv_head) = (&qkv[index][head * dim..][..dim], head / (heads / kv_heads));
            let scores: Vec<f64> = (0..segment.visible(index, attention.causal))
                .map(|position| dot(query, cached(position, kv_head)) * f64::from(attention.scale))
                .collect();
            let mut output = vec![0.0; dim];
            for (position, weight) in softmax(&scores).into_iter().enumerate() {
                for (sum, &value) in output.iter_mut().zip(cached(position, kv_heads + kv_head)) {
                    *sum += weight * f64::from(value);
                }
            }
            output.into_iter().map(|sum| sum as f32)
        };
        (0..qkv.len()).map(|index| (0..heads).flat_map(|head| attend(index, head)).collect()).collect()
    }
}

fn place(page_table: &[PageId], position: usize) -> usize {
    page_table[position / PAGE_TOKENS] as usize * PAGE_TOKENS + position % PAGE_TOKENS
}

fn add(left: &[f32], right: &[f32]) -> Row {
    left.iter().zip(right).map(|(left, right)| left + right).collect()
}

fn dot(left: &[f32], right: &[f32]) -> f64 {
    left.iter().zip(right).map(|(&left, &right)| f64::from(left) * f64::from(right)).sum()
}

fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    values.sum::<f64>() / count
}

fn softmax(scores: &[f64]) -> Vec<f64> {
    let peak = scores.iter().copied().fold(f64::MIN, f64::max);
    let total: f64 = scores.iter().map(|score| (score - peak).exp()).sum();
    scores.iter().map(|score| (score - peak).exp() / total).collect()
}

fn activate(function: Activation, x: f64) -> f64 {
    match function {
        Activation::Silu => x / (1.0 + (-x).exp()),
        Activation::Gelu => 0.5 * x * (1.0 + libm::erf(x * FRAC_1_SQRT_2)),
        Activation::GeluTanh => 0.5 * x * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh()),
        Activation::Relu => x.max(0.0),
    }
}
