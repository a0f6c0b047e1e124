//! Picking the likeliest token that the rules allow.

use std::collections::BTreeSet;

use super::controls::Controls;
use crate::error::Result;
use crate::memory::make_room;
use crate::sample::{EXCLUDED, Row};

pub struct Picker {
    pub has_timestamps: bool,
    /// A copy of the logits, which the rules change.
    scores: Vec<f32>,
}

impl Picker {
    pub fn new(has_timestamps: bool) -> Self {
        Self { has_timestamps, scores: Vec::new() }
    }

    /// The token that follows `tokens`, of which the first `given` weren't picked, and its log-probability.
    pub fn pick(&mut self, controls: &Controls, logits: &[f32], tokens: &[i32], given: usize) -> Result<(i32, f32)> {
        let picked = &tokens[given..];
        let scores = &mut self.scores;
        scores.clear();
        make_room(scores, logits.len())?;
        scores.extend(logits);
        if controls.repetition_penalty != 1.0 {
            for token in BTreeSet::from_iter(tokens) {
                let score = &mut scores[*token as usize];
                *score *= if *score < 0.0 { controls.repetition_penalty } else { controls.repetition_penalty.recip() };
            }
        }
        for &token in controls.suppressed.iter().chain(controls.suppressed_first.iter().filter(|_| picked.is_empty())) {
            scores[token as usize] = EXCLUDED;
        }
        let first_timestamp = controls.no_timestamps as usize + 1;
        if self.has_timestamps {
            keep_timestamps_in_order(controls, picked, scores);
        }
        if self.has_timestamps && controls.pools_timestamps && first_timestamp < scores.len() {
            let (others, timestamps) = scores.split_at_mut(first_timestamp);
            if Row::new(timestamps)?.log_normalizer() > Row::new(others)?.peak {
                others.fill(EXCLUDED);
            }
        }
        let row = Row::new(scores)?;
        let (token, score) = row.at_least(row.peak).next().expect("some token has the peak");
        Ok((token, score - row.log_normalizer()))
    }
}

/// A timestamp opens the words and each later segment, another closes each, and time never runs backwards.
fn keep_timestamps_in_order(controls: &Controls, picked: &[i32], scores: &mut [f32]) {
    scores[controls.no_timestamps as usize] = EXCLUDED;
    let (others, timestamps) = scores.split_at_mut(controls.no_timestamps as usize + 1);
    let is_timestamp = |token: i32| controls.time_of(token).is_some();
    let latest = picked.iter().rev().find_map(|&token| controls.time_of(token));
    let earliest_next = match *picked {
        [] => {
            others.fill(EXCLUDED);
            timestamps
                .iter_mut()
                .skip(controls.latest_start.unwrap_or(usize::MAX))
                .skip(1)
                .for_each(|score| *score = EXCLUDED);
            0
        }
        // A segment has just closed, and the next may open at the same time.
        [.., before, last] if !is_timestamp(before) && is_timestamp(last) => {
            others[..controls.end as usize].fill(EXCLUDED);
            latest.unwrap_or(0)
        }
        [.., last] if is_timestamp(last) => timestamps.len(),
        _ => latest.map_or(0, |latest| latest + 1),
    };
    timestamps[..earliest_next].fill(EXCLUDED);
}
