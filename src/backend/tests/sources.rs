//! An encoder that leaves a source, and a decoder that attends over it.

use std::sync::Arc;

use proptest::prelude::*;
use proptest::sample::select;

use super::harness::*;
use crate::backend::Device;
use crate::ir::*;
use crate::options::Kv;
use crate::quant::Format;

on_each_device! {
    surround: 40, 4, PORTABLE;
    cross_attention: 30, 4, PORTABLE;
    rounded_cross_attention: 6, 3, BOTH_KERNELS;
}

/// A token's row has `each` rows of `width`.
pub fn surround_program(model: &mut RandomModel, [each, stride, width]: [usize; 3]) -> ProgramId {
    let table = model.table(1, each * width, Format::F32);
    let mut program = ProgramBuilder::new(&mut model.graph);
    let mut x = program.embed(table, 1.0);
    x = program.reshape(x, each);
    x = program.surround(x, stride);
    x = program.reshape(x, 1);
    let result = program.pool(x);
    program.finish("surround", &[result], ROWS)
}

fn surround(devices: &[Arc<dyn Device>], cases: u32) {
    let strategy = (any::<u64>(), 1..4usize, 1..3usize, awkward(130), prop::collection::vec(awkward(20), 1..4));
    for_cases(cases, strategy, |(seed, kept, stride, width, lengths)| {
        let mut model = RandomModel::new(seed, Kv::F32, true);
        let mut batch = Batch::new(surround_program(&mut model, [kept * stride, stride, width]));
        for rows in lengths {
            push_rows(&mut batch, model.floats(rows * kept * stride * width, 1.0), rows, 0);
        }
        model.assert_matches_reference(devices, &[batch], 0.0);
    });
}

/// A program that writes its rows as a source, and one whose rows are queries.
pub fn cross_programs(model: &mut RandomModel, heads: usize, head_dim: usize) -> [ProgramId; 2] {
    let cache = model.graph.add(Cache { kv_heads: heads, head_dim, store: Store::Source });
    let [entries, queries] = [2, 1].map(|kinds| model.table(1, kinds * heads * head_dim, Format::F32));
    let mut program = ProgramBuilder::new(&mut model.graph);
    let rows = program.embed(entries, 1.0);
    program.write_cache(rows, cache);
    let result = program.pool(rows);
    let write = program.finish("write", &[result], ROWS);

    let rows = program.embed(queries, 1.0);
    let attended =
        program.attention(rows, Attention { is_shared: true, causal: false, ..Attention::new(cache, heads, 0.4) });
    let result = program.pool(attended);
    [write, program.finish("read", &[result], ROWS)]
}

fn cross_attention(devices: &[Arc<dyn Device>], cases: u32) {
    for_cross_cases(devices, cases, Kv::F32, F32_TOLERANCE);
}

/// Cooperative matrices come into play only here.
fn rounded_cross_attention(devices: &[Arc<dyn Device>], cases: u32) {
    for_cross_cases(devices, cases, Kv::F16, F16_TOLERANCE);
}

/// One source is long enough to be split between threads, and the other is shorter than some positions that read it.
fn for_cross_cases(devices: &[Arc<dyn Device>], cases: u32, kv: Kv, tolerance: f32) {
    let strategy = (any::<u64>(), 1..4usize, select(&[16, 6, 64][..]), 260..400usize, awkward(70));
    for_cases(cases, strategy, |(seed, heads, head_dim, long, short)| {
        let mut model = RandomModel::new(seed, kv, kv == Kv::F32);
        let [write, read] = cross_programs(&mut model, heads, head_dim);
        let width = heads * head_dim;
        let sources = [(long, 3..16), (short, 0..3)];
        let mut batches = vec![Batch::new(write)];
        for (len, pages) in sources.clone() {
            push_rows(&mut batches[0], model.floats(len * 2 * width, 1.0), len, 0);
            batches[0].set_pages(Store::Source, pages.rev());
        }
        for (rows, position) in [(70, 0), (3, 70), (1, 73)] {
            let mut batch = Batch::new(read);
            for (len, pages) in sources.clone() {
                push_rows(&mut batch, model.floats(rows * width, 1.0), rows, position).source_len = len;
                batch.set_pages(Store::Source, pages.rev());
            }
            batches.push(batch);
        }
        model.assert_matches_reference(devices, &batches, tolerance);
    });
}
