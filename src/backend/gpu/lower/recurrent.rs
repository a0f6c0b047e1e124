//! The ops that carry a state from token to token.

use crate::backend::gpu::dispatch::{Dispatch, Extent, Resource, Work};
use crate::backend::gpu::features::Features;
use crate::backend::gpu::shader::{Shader, shader, wgsl};
use crate::error::{Result, ensure};
use crate::ir::{
    Convolution, ConvolutionForm, DeltaRule, GatedNorm, Graph, Part, Rows, SelectiveScan, StateId, ValueId,
};

/// A thread's share of more doesn't fit its registers.
const MAX_STATE_ROWS: usize = 256;

/// The columns of a state that a workgroup takes.
const COLUMNS: usize = 16;

const EACH_ROW: Extent = Extent::Rows(Rows::Tokens, 1);

/// The state has the last binding.
pub fn with_state(given: [Resource; 4], state: StateId) -> Vec<Resource> {
    [&given[..], &[Resource::Unused, Resource::Store(Part::State(state))]].concat()
}

pub fn convolve(graph: &Graph, convolution: Convolution, input: ValueId, output: ValueId) -> Vec<Dispatch> {
    let Convolution { state, channels, taps, weights, form } = convolution;
    let shader = shader!("convolve")
        .with(wgsl!("lib/activations"))
        .size("CHANNELS", channels)
        .size("TAPS", taps)
        .size("INPUT_COLS", graph[input].width)
        .size("EACH", graph[input].rows.each())
        .define("SILU", form == ConvolutionForm::Silu)
        .define("GATED", form == ConvolutionForm::Gated);
    let given = [Resource::Value(output), Resource::Value(input), Resource::Vector(weights), Resource::Unused];
    vec![Dispatch::new(
        shader,
        &with_state(given, state),
        &[Extent::Fixed(channels.div_ceil(128)), Extent::Rows(graph[input].rows, 1)],
    )]
}

pub fn delta_rule(
    graph: &Graph,
    device: &Features,
    rule: DeltaRule,
    [qkv, gates]: [ValueId; 2],
    output: ValueId,
) -> Result<Vec<Dispatch>> {
    let DeltaRule { state, key_heads, value_heads, key_dim, value_dim, decay, .. } = rule;
    ensure!(
        key_dim <= MAX_STATE_ROWS,
        Unsupported,
        "the GPU runs keys of up to {MAX_STATE_ROWS} elements, not {key_dim}: use the CPU"
    );
    let scan = shader!("delta_rule")
        .with(wgsl!("lib/activations"))
        .size("VALUE_HEADS", value_heads)
        .size("VALUE_DIM", value_dim)
        .size("GATE_COLS", graph[gates].width)
        .size("FIRST_GATE", graph[gates].width - rule.gates_width())
        .size("COLUMNS", COLUMNS)
        .size("KEY_HEADS", key_heads)
        .size("KEY_DIM", key_dim)
        .float("LENGTH_EPSILON", DeltaRule::LENGTH_EPSILON);
    let given = [Resource::Value(output), Resource::Value(qkv), Resource::Value(gates), Resource::Vector(decay)];
    let grid = [Extent::Fixed(value_dim.div_ceil(COLUMNS)), Extent::Fixed(value_heads), Extent::Segments];
    Ok(vec![
        Dispatch::new(scan, &with_state(given, state), &grid).costing(Work::PerSegmentRow(2 * COLUMNS * key_dim)),
        gated_norm(graph, device, rule.ending(), gates, output),
    ])
}

pub fn selective_scan(
    graph: &Graph,
    device: &Features,
    scan: SelectiveScan,
    [input, gates]: [ValueId; 2],
    output: ValueId,
) -> Result<Vec<Dispatch>> {
    let SelectiveScan { state, heads, groups, head_dim, state_dim, parameters, time_limits: [least, most], .. } = scan;
    ensure!(
        state_dim <= MAX_STATE_ROWS,
        Unsupported,
        "the GPU runs a `state_size` of up to {MAX_STATE_ROWS}, not {state_dim}: use the CPU"
    );
    let shader = shader!("selective_scan")
        .with(wgsl!("lib/activations"))
        .size("HEADS", heads)
        .size("GROUPS", groups)
        .size("HEAD_DIM", head_dim)
        .size("STATE_DIM", state_dim)
        .size("GATE_COLS", graph[gates].width)
        .float("LEAST_TIME", least)
        .float("MOST_TIME", most.min(1e38))
        .size("RUN", if device.workgroup_bytes >= 32 << 10 { 8 } else { 4 });
    let given = [Resource::Value(output), Resource::Value(input), Resource::Value(gates), Resource::Vector(parameters)];
    let grid = [Extent::Fixed(head_dim.div_ceil(COLUMNS)), Extent::Fixed(heads), Extent::Segments];
    Ok(vec![
        Dispatch::new(shader, &with_state(given, state), &grid).costing(Work::PerSegmentRow(COLUMNS * state_dim)),
        gated_norm(graph, device, scan.ending(), gates, output),
    ])
}

fn gated_norm(graph: &Graph, device: &Features, ending: GatedNorm, gates: ValueId, output: ValueId) -> Dispatch {
    let GatedNorm { norm, run, gates_first, gates_width } = ending;
    let cols = graph[output].width;
    let shader = shader!("gated_norm")
        .with(wgsl!("lib/activations"))
        .reducing(device, run)
        .size("COLS", cols)
        .size("RUN", run)
        .size("GAINS", graph[norm.gain].len())
        .float("EPSILON", norm.epsilon)
        .define("GATES_FIRST", gates_first)
        .size("GATE_COLS", graph[gates].width)
        .size("FIRST_GATE", graph[gates].width - gates_width);
    let resources = [Resource::Value(output), Resource::Value(gates), Resource::Vector(norm.gain)];
    Dispatch::new(shader, &resources, &[Extent::Fixed(cols / run), EACH_ROW])
}
