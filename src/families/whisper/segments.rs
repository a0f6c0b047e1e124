//! Cutting a window's tokens into segments at their timestamps.

use std::ops::Range;

use super::controls::Controls;

pub struct Segments<'a> {
    /// Each one's tokens, and its rows of the encoder.
    pub whole: Vec<(&'a [i32], Range<usize>)>,
    /// The row at which the next window must begin, if this one ended in the middle of a segment.
    pub resume_at: Option<usize>,
}

/// `rows` are the window's.
pub fn cut<'a>(controls: &Controls, tokens: &'a [i32], rows: usize) -> Segments<'a> {
    let time = |index: usize| controls.time_of(tokens[index]);
    // Between two segments there are two timestamps.
    let mut ends = Vec::from_iter((1..tokens.len()).filter(|&index| time(index - 1).and(time(index)).is_some()));
    let Some(&last_seam) = ends.last() else {
        let end = (0..tokens.len()).rev().find_map(time).filter(|&end| end > 0);
        return Segments { whole: vec![(tokens, 0..end.unwrap_or(rows))], resume_at: None };
    };
    let is_closed = time(tokens.len() - 2).is_none() && time(tokens.len() - 1).is_some();
    ends.extend(is_closed.then_some(tokens.len()));
    let mut start = 0;
    let mut whole = Vec::new();
    for &end in &ends {
        // The timestamp that opens an unfinished segment stays with the one before, as in transformers.
        let kept = end + usize::from(!is_closed && end == last_seam);
        let opens = time(start).unwrap_or(0);
        whole.push((&tokens[start..kept], opens..time(end - 1).unwrap_or(0).max(opens)));
        start = end;
    }
    // A window that resumed where it began would never end.
    Segments { whole, resume_at: time(last_seam - 1).filter(|&row| !is_closed && row > 0) }
}
