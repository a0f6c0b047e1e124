//! Submitting the start of a step while the rest is encoded, which takes half as long as a small model takes to run it.

/// The dispatches that the device waits for. A submission costs the host about as much as encoding these.
const FIRST_PART: usize = 12;

/// Where each part but the last ends, among kernels that each run or don't.
///
/// Parts double, so the next is ready in time on any device that takes twice as long over a dispatch as the host.
pub fn ends(runs: impl Iterator<Item = bool>) -> Vec<usize> {
    let running: Vec<_> = runs.enumerate().filter_map(|(kernel, runs)| runs.then_some(kernel)).collect();
    let mut rest = running.as_slice();
    let mut len = FIRST_PART;
    let mut ends = Vec::new();
    while rest.len() >= 2 * len {
        rest = &rest[len..];
        ends.push(rest[0]);
        len *= 2;
    }
    ends
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_double_and_count_only_the_kernels_that_run() {
        assert_eq!(ends([true; 23].into_iter()), [0; 0]);
        assert_eq!(ends([true; 200].into_iter()), [12, 36, 84]);
        assert_eq!(ends((0..200).map(|kernel| kernel % 3 == 1)), [37, 109]);
    }
}
