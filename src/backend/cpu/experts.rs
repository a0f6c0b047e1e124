//! Choosing each token's experts, grouping the choices by expert, and mixing the results.

use std::ops::Range;

use super::isa::{LANES, Simd};
use super::math::{exp, load_some, store_some};
use crate::ir::Routing;

#[inline(always)]
pub fn route<S: Simd>(simd: S, routing: Routing, logits: &[f32], routes: &mut [f32]) {
    let (logits, shared) = logits.split_at(routing.experts);
    let (chosen, weights) = routes.split_at_mut(routing.choices);
    // An insertion sort of the best few. `weights` holds their logits meanwhile.
    for (expert, &logit) in logits.iter().enumerate() {
        let mut place = expert.min(routing.choices);
        while place > 0 && logit > weights[place - 1] {
            if place < routing.choices {
                (chosen[place], weights[place]) = (chosen[place - 1], weights[place - 1]);
            }
            place -= 1;
        }
        if place < routing.choices {
            (chosen[place], weights[place]) = (expert as f32, logit);
        }
    }

    let (weights, shared_weight) = weights.split_at_mut(routing.choices);
    let peak = simd.splat(weights[0]);
    let mut total = 0.0;
    for logits in if routing.normalize { &*weights } else { logits }.chunks(LANES) {
        total += simd.to_array(exp(simd, simd.sub(load_some(simd, logits), peak)))[..logits.len()].iter().sum::<f32>();
    }
    for weights in weights.chunks_mut(LANES) {
        let shares = exp(simd, simd.sub(load_some(simd, weights), peak));
        store_some(simd.to_array(simd.div(shares, simd.splat(total))), weights);
    }
    for (weight, logit) in shared_weight.iter_mut().zip(shared) {
        *weight = (1.0 + (-logit).exp()).recip();
    }
}

/// `shared` is empty if there is no shared expert.
#[inline(always)]
pub fn combine(routing: Routing, routes: &[f32], chosen: &[f32], shared: &[f32], residual: &mut [f32]) {
    let width = residual.len();
    for (result, weight) in chosen.chunks(width).chain(shared.chunks(width)).zip(&routes[routing.choices..]) {
        for (sum, value) in residual.iter_mut().zip(result) {
            *sum += weight * value;
        }
    }
}

/// A step's choices in the order of their experts, so that each expert's weights are read once.
pub struct Groups {
    /// Indices into the list of all tokens' choices.
    pub order: Vec<u32>,
    /// Runs of `order`, each with its expert.
    pub runs: Vec<(usize, Range<usize>)>,
    ends: Vec<usize>,
}

impl Groups {
    pub fn with_room(choices: usize, experts: usize) -> Self {
        Self {
            order: Vec::with_capacity(choices),
            runs: Vec::with_capacity(choices),
            ends: Vec::with_capacity(experts),
        }
    }

    /// A counting sort. No run is longer than `most`.
    pub fn sort(&mut self, routing: Routing, routes: &[f32], most: usize) {
        let experts = || routes.chunks(routing.routes_width()).flat_map(|routes| &routes[..routing.choices]);
        self.ends.clear();
        self.ends.resize(routing.experts, 0);
        experts().for_each(|&expert| self.ends[expert as usize] += 1);

        self.runs.clear();
        let mut start = 0;
        for (expert, place) in self.ends.iter_mut().enumerate() {
            let end = start + std::mem::replace(place, start);
            self.runs.extend((start..end).step_by(most).map(|first| (expert, first..end.min(first + most))));
            start = end;
        }
        self.order.resize(start, 0);
        for (choice, &expert) in (0..).zip(experts()) {
            self.order[self.ends[expert as usize]] = choice;
            self.ends[expert as usize] += 1;
        }
    }
}
