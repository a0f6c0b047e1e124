//! The ops of an audio codec. A token has many rows there, so a grid runs over each token's elements.

use super::recurrent::with_state;
use crate::backend::gpu::dispatch::{Dispatch, Extent, Resource};
use crate::backend::gpu::shader::{Shader, shader, wgsl};
use crate::ir::{Graph, Rows, Shape, Unfolding, ValueId, VectorId};

fn elements(Shape { rows, width }: Shape) -> usize {
    rows.each() * width
}

fn grid(elements: usize) -> [Extent; 2] {
    [Extent::Fixed(elements.div_ceil(256)), Extent::Rows(Rows::Tokens, 1)]
}

pub fn reshape(graph: &Graph, input: ValueId, output: ValueId) -> Dispatch {
    let elements = elements(graph[input]);
    Dispatch::new(shader!("reshape").size("ELEMENTS", elements), &[output, input].map(Resource::Value), &grid(elements))
}

pub fn snake(graph: &Graph, parameters: VectorId, input: ValueId, output: ValueId) -> Dispatch {
    let elements = elements(graph[input]);
    let shader = shader!("snake").size("COLS", graph[input].width).size("ELEMENTS", elements);
    Dispatch::new(
        shader,
        &[Resource::Value(output), Resource::Value(input), Resource::Vector(parameters)],
        &grid(elements),
    )
}

pub fn unfold(
    graph: &Graph,
    Unfolding { state, taps, dilation }: Unfolding,
    input: ValueId,
    output: ValueId,
) -> Dispatch {
    let Shape { rows, width } = graph[input];
    let shader =
        shader!("unfold").size("COLS", width).size("EACH", rows.each()).size("TAPS", taps).size("DILATION", dilation);
    let resources =
        with_state([Resource::Value(output), Resource::Value(input), Resource::Unused, Resource::Unused], state);
    Dispatch::new(shader, &resources, &grid(elements(graph[output]).max(graph[state].cols)))
}

pub fn surround(graph: &Graph, stride: usize, input: ValueId, output: ValueId) -> Dispatch {
    let Shape { rows, width } = graph[input];
    let shader = shader!("surround").size("COLS", width).size("EACH", rows.each()).size("STRIDE", stride);
    Dispatch::new(shader, &[output, input].map(Resource::Value), &grid(elements(graph[output])))
}
