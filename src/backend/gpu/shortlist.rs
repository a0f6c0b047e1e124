//! Selecting the largest logits on the device.
//!
//! A step's results then have only those, and the next step can begin at once. `late_rows.rs` has the whole rows.

use super::dispatch::{Dispatch, Extent, Resource, When};
use super::shader::{Shader, shader, wgsl};
use crate::backend::Shortlist;
use crate::ir::{Graph, Program, Rows, ValueId};

/// A step with more outputs reads them whole.
pub const MOST_ROWS: usize = 32;

/// Fewer logits are read as soon as their lists would be.
const LEAST_VOCAB: usize = 16 << 10;

/// The lists of a row, and the tokens that each can hold. Between them they have the best two or three hundred.
const LISTS: usize = 32;
const ROOM: usize = 31;

/// Of [`Resource::Scratch`].
pub const ROW_WORDS: usize = LISTS * 2 * (1 + ROOM);

/// The program's logits, if they are worth selecting from.
pub fn logits(graph: &Graph, program: &Program) -> Option<ValueId> {
    program.logits.filter(|&logits| graph[logits].width >= LEAST_VOCAB)
}

pub fn lower(graph: &Graph, program: &Program) -> Option<Dispatch> {
    let logits = logits(graph, program)?;
    let shader = shader!("shortlist").size("VOCAB", graph[logits].width).size("LISTS", LISTS).size("ROOM", ROOM);
    let grid = [Extent::Fixed(LISTS), Extent::Rows(Rows::Outputs, 1)];
    Some(Dispatch::new(shader, &[Resource::Scratch, Resource::Value(logits)], &grid).when(When::Shortlisted))
}

/// Of what the shader wrote for one row.
pub fn join(lists: &[u32]) -> Shortlist {
    let lists = || lists.as_chunks::<2>().0.chunks(1 + ROOM).map(|list| (list[0], &list[1..]));
    let floors =
        lists().map(|([floor, count], _)| if count as usize > ROOM { f32::MAX } else { f32::from_bits(floor) });
    let floor = floors.fold(f32::MIN, f32::max);
    let mut tokens = Vec::with_capacity(LISTS * ROOM / 2);
    for ([_, count], entries) in lists().filter(|_| floor < f32::MAX) {
        let listed = entries[..count as usize].iter().map(|&[token, logit]| (token as usize, f32::from_bits(logit)));
        tokens.extend(listed.filter(|&(_, logit)| logit > floor));
    }
    Shortlist { floor, tokens }
}
