//! Cutting steps into submissions of about `gpu_slice_us`, so that a renderer on the same GPU gets its turns.
//!
//! Each dispatch has a guess at its work. The device's speed is learnt from how long submissions take.

use std::collections::VecDeque;
use std::time::Duration;

use super::context::Context;
use super::step::FEW_ROWS;

/// The work that starting a dispatch is worth.
const LAUNCH_WORK: f64 = 1e6;

/// Work a second, to begin with: that of a slow integrated GPU.
const FIRST_SPEED: f64 = 2e10;

/// Guesses err both ways, so submissions aim below the slice.
const AIM: f64 = 0.8;

/// Fewer rows would leave the tiles of the kernel for many rows mostly empty.
const MIN_ROWS: usize = 2 * FEW_ROWS;

const KEPT_TIMES: usize = 1 << 16;

pub struct Pacer {
    /// Absent if the adapter has no timestamps. Then the host's clock serves.
    pub timestamps: Option<(wgpu::QuerySet, wgpu::Buffer)>,
    pub times: VecDeque<Duration>,
    slice: f64,
    /// For steps of few rows, which wait for memory, and for the others.
    speeds: [f64; 2],
    /// The work of the largest dispatch of the last step with many rows, for each of its rows.
    heaviest_row: Option<f64>,
    /// Of the submission in flight.
    has_many_rows: bool,
    work: f64,
}

/// A dispatch can't be cut up, so a matrix is split into pieces that even a slow GPU multiplies within a slice.
pub fn piece_weights(slice: Option<Duration>) -> usize {
    slice.map_or(usize::MAX, |slice| (slice.as_micros() as usize).max(128).saturating_mul(8 << 10))
}

impl Pacer {
    pub fn new(context: &Context, slice: Duration) -> Self {
        let timestamps = context.device.features().contains(wgpu::Features::TIMESTAMP_QUERY).then(|| {
            let descriptor = wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count: 2 };
            let usage = wgpu::BufferUsages::QUERY_RESOLVE | wgpu::BufferUsages::COPY_SRC;
            (context.device.create_query_set(&descriptor), context.buffer("timestamps", 16, usage))
        });
        Self {
            timestamps,
            times: VecDeque::new(),
            slice: slice.as_secs_f64(),
            speeds: [FIRST_SPEED; 2],
            heaviest_row: None,
            has_many_rows: false,
            work: 0.0,
        }
    }

    pub fn row_limit(&self) -> usize {
        let rows = self.heaviest_row.map_or(0, |work| (AIM * self.slice * self.speeds[1] / work) as usize);
        (rows / MIN_ROWS * MIN_ROWS).max(MIN_ROWS)
    }

    pub fn begin(&mut self, rows: usize, works: impl Iterator<Item = f64>) {
        self.has_many_rows = rows > FEW_ROWS;
        if self.has_many_rows {
            self.heaviest_row = Some(works.fold(1.0, f64::max) / rows as f64);
        }
    }

    /// How many of the dispatches that are left go into the next submission. One that doesn't run has no work.
    pub fn take(&mut self, works: impl Iterator<Item = f64>) -> usize {
        let budget = AIM * self.slice * self.speeds[usize::from(self.has_many_rows)];
        self.work = 0.0;
        let fits = |work: &f64| {
            let total = if *work == 0.0 { self.work } else { self.work + work + LAUNCH_WORK };
            let fits = total <= budget || self.work == 0.0 || *work == 0.0;
            if fits {
                self.work = total;
            }
            fits
        };
        works.take_while(fits).count()
    }

    /// `time` is at least what the last submission took.
    pub fn learn(&mut self, time: Duration, is_exact: bool) {
        if self.times.len() == KEPT_TIMES {
            self.times.pop_front();
        }
        self.times.push_back(time);
        let (speed, time) = (&mut self.speeds[usize::from(self.has_many_rows)], time.as_secs_f64());
        let seen = self.work / time.max(1e-6);
        if seen > *speed {
            // Far below the slice it is safe to hurry. Near it, one light submission mustn't set the pace.
            *speed = seen.min(*speed * if time < self.slice / 4.0 { 1.5 } else { 1.02 });
        } else if is_exact && time > AIM * self.slice {
            *speed = seen;
        }
    }
}
