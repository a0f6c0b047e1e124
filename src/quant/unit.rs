//! A unit of quantised weights with nothing packed: the common ground of files, layouts and quantisers.

use super::Layout;

/// The columns of a unit that has steps.
pub const WIDE_UNIT: usize = 256;

pub const MAX_GROUPS: usize = 16;

/// The columns of the shortest group.
const RUN: usize = WIDE_UNIT / MAX_GROUPS;

/// A layout uses as much of each list as it has.
#[derive(Clone)]
pub struct Unit {
    /// As bits: see [`Layout::factor`].
    pub factor: u16,
    pub offset_factor: u16,
    pub steps: [i8; MAX_GROUPS],
    pub offset_steps: [i8; MAX_GROUPS],
    /// Unsigned, those of eight bits too.
    pub quants: [u8; WIDE_UNIT],
}

impl Default for Unit {
    fn default() -> Self {
        let steps = [1; MAX_GROUPS];
        Self { factor: 0, offset_factor: 0, steps, offset_steps: steps, quants: [0; WIDE_UNIT] }
    }
}

impl Unit {
    /// A group's scale and offset.
    #[inline(always)]
    pub fn grid(&self, layout: Layout, group: usize) -> [f32; 2] {
        self.stepped(layout, self.factors(layout), group)
    }

    #[inline(always)]
    fn factors(&self, layout: Layout) -> [f32; 2] {
        [layout.factor(self.factor), if layout.has_offset { layout.factor(self.offset_factor) } else { 0.0 }]
    }

    #[inline(always)]
    fn stepped(&self, layout: Layout, [factor, offset_factor]: [f32; 2], group: usize) -> [f32; 2] {
        let step = |steps: &[i8; MAX_GROUPS]| if layout.has_steps() { f32::from(steps[group]) } else { 1.0 };
        [factor * step(&self.steps), if layout.has_offset { offset_factor * step(&self.offset_steps) } else { 0.0 }]
    }

    /// Gives as many of its weights as `values` has room for.
    pub fn decode(&self, layout: Layout, values: &mut [f32]) {
        let zero = f32::from(layout.zero());
        // Each kind of level has a loop of its own, so that the even ones vectorise.
        match layout.table() {
            None => self.decode_levels(layout, values, |quant| f32::from(quant) - zero),
            Some(_) => self.decode_levels(layout, values, |quant| layout.level(quant)),
        }
    }

    #[inline(always)]
    fn decode_levels(&self, layout: Layout, values: &mut [f32], level: impl Fn(u8) -> f32) {
        let factors = self.factors(layout);
        let runs_a_group = (layout.group_len() / RUN).ilog2();
        let quants = self.quants.as_chunks::<RUN>().0;
        let (runs, rest) = values.as_chunks_mut::<RUN>();
        for (run, (values, quants)) in runs.iter_mut().zip(quants).enumerate() {
            let [scale, offset] = self.stepped(layout, factors, run >> runs_a_group);
            *values = quants.map(|quant| scale * level(quant) + offset);
        }
        for (col, value) in (runs.len() * RUN..).zip(rest) {
            let [scale, offset] = self.stepped(layout, factors, col / layout.group_len());
            *value = scale * level(self.quants[col]) + offset;
        }
    }
}
