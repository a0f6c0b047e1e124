//! How many rows a step has. It takes thousands to keep a large GPU busy. But a dispatch can't be cut, so
//! a large model or a long sequence must take few enough that a slow GPU's watchdog stays quiet.

use super::AdapterKind;
use super::lower::MAX_GRID;
use super::pacer::{MIN_ROWS, slow_speed};
use super::programs::Lowered;
use super::step::{AttentionTiles, StepShape};
use crate::backend::StepLimit;
use crate::ir::{Graph, Op, ProgramId, Rows, STEP_ROWS, Store};

/// How long a slow GPU may take over one dispatch.
const DISPATCH_SECONDS: f64 = 0.25;

/// How long it may take once, on the way to a slower path.
const WATCHDOG_SECONDS: f64 = 1.0;

/// A depth past every window.
const DEEP: usize = 1 << 22;

/// The products of a step that an encoder's rows may add up to, which even a phone does in a moment.
const STEP_PRODUCTS: usize = 100 << 30;

/// Of one activation: what every adapter can bind.
const MOST_FLOATS: usize = 32 << 20;

const ENCODER_ROWS: std::ops::RangeInclusive<usize> = STEP_ROWS..=8192;

/// With fewer, a long prompt's attention and narrow products leave a large GPU's cores idle.
const DECODER_ROWS: usize = 2048;

/// A decoder with fewer products for a token keeps the usual rows: it is quick anyway, and is chosen to save memory.
const LARGE_DECODER: usize = 400_000_000;

/// The limit depends on no timing, so results don't either.
pub fn step_limit(graph: &Graph, programs: &[Lowered], tiles: Option<AttentionTiles>, kind: AdapterKind) -> StepLimit {
    let rows = step_rows(graph).min(graph.max_rows);
    // The most work of any dispatch: for each row, and for each position that a row looks back on.
    let mut of_row = 0.0;
    let mut of_position = 0.0;
    for (index, program) in programs.iter().enumerate() {
        let shape = StepShape::prompt(ProgramId::new(index), rows, tiles);
        for kernel in &program.kernels {
            let [shallow, deep, deeper] = [rows, DEEP, 2 * DEEP].map(|depth| kernel.dispatch.work(&shape, depth));
            of_row = f64::max(of_row, if deeper > deep { shallow } else { deep } / rows as f64);
            of_position = f64::max(of_position, (deeper - deep) / (DEEP * rows) as f64);
        }
    }
    let most = DISPATCH_SECONDS * slow_speed(kind);
    let fitting_rows = ((most / of_row) as usize / MIN_ROWS * MIN_ROWS).max(MIN_ROWS);
    let fixed_rows = if is_encoder(graph) { usize::MAX } else { fitting_rows };
    StepLimit { rows: rows.min(fitting_rows), fixed_rows, attended: (most / of_position) as usize }
}

/// Whether a step that was sized for the tiled kernels could trip the watchdog on the kernel for one row.
pub fn is_too_slow_row_by_row(graph: &Graph, kind: AdapterKind) -> bool {
    graph.placed_ops().any(|(program, op)| {
        let Op::Linear { linear, output, .. } = *op else { return false };
        let matrix = graph[linear.projection.matrix];
        let rows = graph.most(graph[output].rows, program);
        (matrix.rows * matrix.cols) as f64 * (rows * linear.choices()) as f64 > WATCHDOG_SECONDS * slow_speed(kind)
    })
}

fn is_encoder(graph: &Graph) -> bool {
    graph.ops().any(|op| matches!(op, Op::Attention { attention, .. } if !attention.causal))
}

/// The rows that a step aims for.
fn step_rows(graph: &Graph) -> usize {
    // One source fills a step, and a job has only a few rows to decode.
    if graph.uses(Store::Source) {
        return graph.max_rows;
    }
    let mut products = 1;
    let mut choices = 1;
    for op in graph.programs.iter().take(1).flat_map(|program| &program.ops) {
        if let Op::Linear { linear, .. } = op {
            products += graph[linear.projection.matrix].rows * graph[linear.projection.matrix].cols;
            choices = choices.max(linear.choices());
        }
    }
    let widths = graph.values.iter().filter(|shape| shape.rows != Rows::Outputs).map(|shape| shape.width);
    let fitting = (MOST_FLOATS / widths.max().unwrap_or(1)).min(MAX_GRID / choices);
    let wanted = match is_encoder(graph) {
        true => (STEP_PRODUCTS / products).clamp(*ENCODER_ROWS.start(), *ENCODER_ROWS.end()),
        // A model with fewer rows has a reason: a token is many samples, or has very many heads.
        false if graph.max_rows < STEP_ROWS || products < LARGE_DECODER => return graph.max_rows,
        false => DECODER_ROWS,
    };
    (1 << wanted.min(fitting).max(1).ilog2()).max(STEP_ROWS)
}

/// The graph with room for the rows that a step aims for.
pub fn widened(graph: &Graph) -> Graph {
    let mut wide = Graph { max_rows: graph.max_rows.max(step_rows(graph)), ..graph.clone() };
    for program in wide.programs.iter_mut().filter(|program| program.max_outputs == graph.max_rows) {
        program.max_outputs = wide.max_rows;
    }
    wide
}
