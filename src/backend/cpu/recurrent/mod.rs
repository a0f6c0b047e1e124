//! The ops that carry a state from token to token. They read one page of state, and write another.
//!
//! A token takes the same arithmetic wherever its step begins, so chunking changes no bit.

mod convolve;
mod delta_rule;
mod selective_scan;
mod unfold;

pub use convolve::ConvolveOp;
pub use delta_rule::DeltaRuleOp;
pub use selective_scan::SelectiveScanOp;
pub use unfold::UnfoldOp;

use super::isa::{LANES, Simd};
use super::math::{activate, load_some, rms_normalize, store_some};
use super::stages::{Paused, Stages};
use crate::ir::{Activation, GatedNorm, Graph, Op};
use crate::memory::Shared;

pub fn scratch_len(graph: &Graph) -> usize {
    let lens = graph.ops().map(|op| match op {
        Op::DeltaRule { rule, .. } => delta_rule::prepared_len(rule),
        Op::SelectiveScan { scan, .. } => selective_scan::prepared_len(scan),
        _ => 0,
    });
    graph.max_rows * lens.max().unwrap_or(0)
}

#[inline(always)]
fn softplus(x: f32) -> f32 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}

/// An op's last stage. The gates and the output each come with the width of their rows.
fn finish<S: Simd>(
    simd: S,
    graph: &Graph,
    ending: GatedNorm,
    (gates, gates_stride): (&[f32], usize),
    (output, width): (Shared<'_, f32>, usize),
    rows: usize,
    stages: &mut Stages<'_>,
) -> Result<(), Paused> {
    stages.run_rows(rows, |rows, _| {
        simd.enter(
            #[inline(always)]
            || {
                for row in rows {
                    // SAFETY: each row belongs to one tile.
                    let output = unsafe { output.part(row * width, width) };
                    let gates = &gates[(row + 1) * gates_stride - ending.gates_width..];
                    if ending.gates_first {
                        gate(simd, output, gates);
                    }
                    let gains = graph[ending.norm.gain].chunks(ending.run).cycle();
                    for (run, gain) in output.chunks_mut(ending.run).zip(gains) {
                        rms_normalize(simd, run, gain, ending.norm.epsilon);
                    }
                    if !ending.gates_first {
                        gate(simd, output, gates);
                    }
                }
            },
        );
    })
}

#[inline(always)]
fn gate<S: Simd>(simd: S, values: &mut [f32], gates: &[f32]) {
    for (values, gates) in values.chunks_mut(LANES).zip(gates.chunks(LANES)) {
        let gates = activate(simd, Activation::Silu, load_some(simd, gates));
        store_some(simd.to_array(simd.mul(load_some(simd, values), gates)), values);
    }
}
