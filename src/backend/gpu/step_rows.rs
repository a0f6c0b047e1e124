//! How many rows a step has. A small encoder needs thousands to keep a large GPU busy.

use crate::ir::{Graph, Op};

/// The products of a step that an encoder's rows may add up to, which even a phone does in a moment.
const STEP_PRODUCTS: usize = 100 << 30;

/// Of one activation: half of what every adapter can bind.
const MOST_FLOATS: usize = 16 << 20;

const ROWS: std::ops::RangeInclusive<usize> = 512..=8192;

/// Those that a step aims for.
pub fn step_rows(graph: &Graph) -> usize {
    let (mut products, mut is_encoder) = (1, false);
    for op in graph.programs.iter().take(1).flat_map(|program| &program.ops) {
        match *op {
            Op::Linear { linear, .. } => {
                products += graph[linear.projection.matrix].rows * graph[linear.projection.matrix].cols
            }
            Op::Attention { attention, .. } => is_encoder |= !attention.causal,
            _ => {}
        }
    }
    let widest = graph.values.iter().map(|shape| shape.width).max().unwrap_or(1);
    let rows = (STEP_PRODUCTS / products).min(MOST_FLOATS / widest).clamp(*ROWS.start(), *ROWS.end());
    if is_encoder { 1 << rows.ilog2() } else { graph.max_rows }
}

/// The same graph with room for them.
pub fn widened(graph: &Graph) -> Graph {
    let mut wide = Graph { max_rows: graph.max_rows.max(step_rows(graph)), ..graph.clone() };
    for program in wide.programs.iter_mut().filter(|program| program.max_outputs == graph.max_rows) {
        program.max_outputs = wide.max_rows;
    }
    wide
}
