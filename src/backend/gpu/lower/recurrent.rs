//! The ops that carry a state from token to token.

use crate::backend::gpu::dispatch::{Dispatch, Extent, Resource, Work};
use crate::backend::gpu::shader::{Shader, shader, wgsl};
use crate::error::{Result, ensure};
use crate::ir::{Convolution, ConvolutionForm, DeltaRule, Graph, Part, Rows, StateId, ValueId};

/// A longer key's share of a state doesn't fit a thread's registers.
const MAX_KEY_DIM: usize = 256;

/// Those of a state that a workgroup takes.
const DELTA_COLUMNS: usize = 16;

const EACH_ROW: Extent = Extent::Rows(Rows::Tokens, 1);

/// The state has the last binding.
fn with_state(given: [Resource; 4], state: StateId) -> Vec<Resource> {
    [&given[..], &[Resource::Unused, Resource::Store(Part::State(state))]].concat()
}

pub fn convolve(graph: &Graph, convolution: Convolution, input: ValueId, output: ValueId) -> Vec<Dispatch> {
    let Convolution { state, channels, taps, weights, form } = convolution;
    let shader = shader!("convolve")
        .with(wgsl!("lib/activations"))
        .size("CHANNELS", channels)
        .size("TAPS", taps)
        .size("INPUT_COLS", graph[input].width)
        .define("GATED", form == ConvolutionForm::Gated);
    let given = [Resource::Value(output), Resource::Value(input), Resource::Vector(weights), Resource::Unused];
    vec![Dispatch::new(shader, &with_state(given, state), &[Extent::Fixed(channels.div_ceil(128)), EACH_ROW])]
}

pub fn delta_rule(
    graph: &Graph,
    rule: DeltaRule,
    [qkv, gates]: [ValueId; 2],
    output: ValueId,
) -> Result<Vec<Dispatch>> {
    let DeltaRule { state, key_heads, value_heads, key_dim, value_dim, decay, norm } = rule;
    ensure!(
        key_dim <= MAX_KEY_DIM,
        Unsupported,
        "the GPU runs keys of up to {MAX_KEY_DIM} elements, not {key_dim}: use the CPU"
    );
    let common = |shader: Shader| {
        shader
            .with(wgsl!("lib/activations"))
            .size("VALUE_HEADS", value_heads)
            .size("VALUE_DIM", value_dim)
            .size("GATE_COLS", graph[gates].width)
            .size("FIRST_GATE", graph[gates].width - rule.gates_width())
    };
    let scan = common(shader!("delta_rule"))
        .size("COLUMNS", DELTA_COLUMNS)
        .size("KEY_HEADS", key_heads)
        .size("KEY_DIM", key_dim)
        .float("LENGTH_EPSILON", DeltaRule::LENGTH_EPSILON);
    let gate = common(shader!("delta_gate")).reducing(value_dim).float("EPSILON", norm.epsilon);
    let (output, gates, each_head) = (Resource::Value(output), Resource::Value(gates), Extent::Fixed(value_heads));
    let given = [output, Resource::Value(qkv), gates, Resource::Vector(decay)];
    Ok(vec![
        Dispatch::new(
            scan,
            &with_state(given, state),
            &[Extent::Fixed(value_dim.div_ceil(DELTA_COLUMNS)), each_head, Extent::Segments],
        )
        .costing(Work::PerSegmentRow(2 * DELTA_COLUMNS * key_dim)),
        Dispatch::new(gate, &[output, gates, Resource::Vector(norm.gain)], &[each_head, EACH_ROW]),
    ])
}
