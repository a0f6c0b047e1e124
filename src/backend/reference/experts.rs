//! Choosing experts for one token, and mixing their results.

use super::math::{Row, sigmoid, softmax};
use crate::ir::Routing;

pub fn route(routing: Routing, logits: &[f32]) -> Row {
    let logits: Vec<f64> = logits.iter().map(|&logit| f64::from(logit)).collect();
    let (logits, shared) = logits.split_at(routing.experts);
    let mut chosen: Vec<usize> = (0..routing.experts).collect();
    // The sort is stable, so the first of equals wins.
    chosen.sort_by(|&left, &right| logits[right].total_cmp(&logits[left]));
    chosen.truncate(routing.choices);

    let shares = softmax(logits);
    let total = if routing.normalize { chosen.iter().map(|&expert| shares[expert]).sum() } else { 1.0 };
    let weights = chosen.iter().map(|&expert| shares[expert] / total).chain(shared.iter().map(|&logit| sigmoid(logit)));
    chosen.iter().map(|&expert| expert as f32).chain(weights.map(|weight| weight as f32)).collect()
}

/// `shared` is empty if there is no shared expert.
pub fn combine(routing: Routing, routes: &[f32], chosen: &[f32], shared: &[f32]) -> Row {
    let width = chosen.len() / routing.choices;
    let results = || chosen.chunks(width).chain(shared.chunks(width)).zip(&routes[routing.choices..]);
    let mix = |col: usize| results().map(|(result, &weight)| f64::from(result[col]) * f64::from(weight)).sum::<f64>();
    (0..width).map(|col| mix(col) as f32).collect()
}
