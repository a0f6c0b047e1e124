//! On one CPU tier, results have the same bits however the work is cut up.

use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::select;

use super::harness::{FORMATS, RandomModel, cpus, for_cases};
use crate::ir::{
    Activation, Attention, Batch, Cache, Epilogue, Matrix, PAGE_TOKENS, ProgramBuilder, ProgramId, Projection, Rope,
};
use crate::options::Kv;
use crate::quant::Format;

const VOCAB: usize = 50;

fn decoder(model: &mut RandomModel, format: Format) -> ProgramId {
    let (width, heads, kv_heads, head_dim, inner) = (72, 6, 2, 24, 100);
    let mut projection =
        |rows, cols, gated| Projection { matrix: model.matrix(Matrix { rows, cols, format, gated }), bias: None };
    let table = projection(VOCAB, width, false).matrix;
    let (qkv, out) =
        (projection((heads + 2 * kv_heads) * head_dim, width, false), projection(width, heads * head_dim, false));
    let (gate_up, down) = (projection(2 * inner, width, true), projection(width, inner, false));
    let (norm, frequencies) = (Some(model.norm(width, false)), model.floats(head_dim / 2, 1.0));
    let rope = Some(model.graph.add(Rope { frequencies }));
    let caches = [(); 2].map(|()| model.graph.add(Cache { kv_heads, head_dim }));

    let mut program = ProgramBuilder::new(&mut model.graph);
    let x = program.embed(table);
    for cache in caches {
        let heads_in = program.linear(x, norm, qkv, Epilogue::Store);
        let attended = program.attention(heads_in, Attention { cache, heads, rope, scale: 0.2, causal: true });
        program.add_linear(x, attended, out);
        let gated = program.linear(x, norm, gate_up, Epilogue::Gate(Activation::Silu));
        program.add_linear(x, gated, down);
    }
    let result = program.pool(x);
    program.finish(&[result])
}

/// Steps that run `tokens` in chunks, perhaps each behind some rows of another sequence.
fn chunked(program: ProgramId, tokens: &[i32], chunk: usize, other_rows: usize) -> Vec<Batch> {
    let step = |(index, tokens): (usize, &[i32])| {
        let mut batch = Batch::new(program);
        if other_rows > 0 {
            batch.push(&vec![7; other_rows], 0, [20]);
        }
        let position = index * chunk;
        let rows = batch.push(tokens, position, 0..(position + tokens.len()).div_ceil(PAGE_TOKENS) as u32);
        batch.outputs.extend(rows.map(|row| row..row + 1));
        batch
    };
    tokens.chunks(chunk).enumerate().map(step).collect()
}

#[test]
fn chunks_neighbours_threads_and_pauses_change_no_bit() {
    let (one_thread, three_threads) = (cpus(1), cpus(3));
    let tokens = prop::collection::vec(0..VOCAB as i32, 260..400);
    let strategy = (
        any::<u64>(),
        select(&FORMATS[..]),
        select(&[Kv::F16, Kv::F32][..]),
        any::<bool>(),
        tokens,
        2..150usize,
        1..20usize,
    );
    for_cases(12, strategy, |(seed, format, kv, exact, tokens, chunk, other_rows)| {
        let mut model = RandomModel::new(seed, kv, exact);
        let program = decoder(&mut model, format);
        for (alone, together) in one_thread.iter().zip(&three_threads) {
            let whole = model.run(&**alone, &chunked(program, &tokens, tokens.len(), 0), Duration::from_secs(60));
            assert!(whole.iter().all(|value| value.is_finite()));
            for (chunk, other_rows, budget) in [(1, 0, 1000), (1, 1, 0), (chunk, other_rows, 0), (chunk, 0, 1000)] {
                let batches = chunked(program, &tokens, chunk, other_rows);
                let cut_up = model.run(&**together, &batches, Duration::from_millis(budget));
                assert!(cut_up == whole, "{} differs in chunks of {chunk} beside {other_rows} rows", alone.name());
            }
        }
    });
}
