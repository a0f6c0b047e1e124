//! The order of a quantised strip's bytes: packing it, and reading weights back.
//!
//! A strip's unit is the layout's unit for all 32 lanes at once: each factor, step or word of quants is followed by
//! those of the other lanes. So a word of a plane fills two lines, for lanes 0–15 and 16–31. Quants of eight bits have
//! 128 added, which makes all quants unsigned.
//!
//! The fields lie in the order in which the kernel reads them: the factors, and then for each block its steps, its high
//! plane and its low plane. Any step back makes the CPU stop fetching ahead, which costs a third of the speed.

#![allow(clippy::needless_range_loop, reason = "indices keep the lanes readable")]

use bytemuck::cast_slice;

use crate::backend::cpu::isa::Line;
use crate::backend::cpu::math::add_to;
use crate::backend::cpu::strips::STRIP;
use crate::quant::{BLOCK, Layout, for_shape};

pub const fn unit_lines(layout: Layout) -> usize {
    STRIP * layout.unit_bytes() / size_of::<Line>()
}

/// Where a block's steps begin, and its planes, in bytes for each lane.
#[inline(always)]
pub const fn places(layout: Layout, block: usize) -> (usize, usize) {
    let steps = (layout.quants_start() - layout.steps_start()) / blocks(layout);
    let planes = 4 * layout.bits;
    // Planes begin at whole lines, so blocks with one step each share a line of them.
    let sharers = 1 + steps % 2;
    let start = layout.steps_start() + block / sharers * sharers * (steps + planes);
    let place = block % sharers;
    (start + place * steps, start + sharers * steps + place * planes)
}

pub const fn blocks(layout: Layout) -> usize {
    layout.unit_len() / BLOCK
}

/// The groups in a block.
pub const fn groups(layout: Layout) -> usize {
    BLOCK / layout.group_len()
}

/// The lanes that are packed together: a word of each fills a register.
const LANES_AT_ONCE: usize = 4;

/// Fills a strip from a row for each lane. It goes unit by unit, so that each line is written while it is in the cache.
pub fn pack(layout: Layout, lanes: [&[u8]; STRIP], strip: &mut [Line]) {
    fn pack<const SHAPE: usize>(lanes: [&[u8]; STRIP], strip: &mut [Line]) {
        let layout = const { Layout::SHAPES[SHAPE] };
        for (index, unit) in strip.chunks_exact_mut(unit_lines(layout)).enumerate() {
            for (set, rows) in lanes.as_chunks::<LANES_AT_ONCE>().0.iter().enumerate() {
                let source = |lane: usize| &rows[lane][index * layout.unit_bytes()..][..layout.unit_bytes()];
                let sources = [source(0), source(1), source(2), source(3)];
                Packer { unit: unit.as_flattened_mut(), first_lane: set * LANES_AT_ONCE, sources }.pack(layout);
            }
        }
    }
    for_shape!(layout, SHAPE => pack::<SHAPE>(lanes, strip));
}

/// One unit of a strip, and that unit of some lanes' rows.
struct Packer<'a> {
    unit: &'a mut [u8],
    first_lane: usize,
    sources: [&'a [u8]; LANES_AT_ONCE],
}

impl Packer<'_> {
    #[inline(always)]
    fn pack(mut self, layout: Layout) {
        let kinds = 1 + usize::from(layout.has_offset);
        let high = layout.planes()[1];
        let flip = if layout.bits == 8 { 0x80 } else { 0 };
        for kind in 0..kinds {
            self.put::<2>(2 * kind, 2 * kind, 0);
        }
        for block in 0..blocks(layout) {
            let (steps, planes) = places(layout, block);
            for step in 0..if layout.has_steps() { kinds * groups(layout) } else { 0 } {
                let kind = step / groups(layout);
                let group = block * groups(layout) + step % groups(layout);
                self.put::<1>(layout.steps_start() + kind * layout.steps() + group, steps + step, 0);
            }
            for word in 0..layout.bits {
                let from = layout.quants_start() + 4 * (block * layout.bits + word);
                self.put::<4>(from, planes + 4 * ((word + high) % layout.bits), flip);
            }
        }
    }

    /// Copies a field of each lane, with the bits of `flip` changed in each byte. `to` is in bytes for each lane.
    #[inline(always)]
    fn put<const BYTES: usize>(&mut self, from: usize, to: usize, flip: u8) {
        let mut fields = [[0; BYTES]; LANES_AT_ONCE];
        for lane in 0..LANES_AT_ONCE {
            fields[lane].copy_from_slice(&self.sources[lane][from..][..BYTES]);
        }
        let bytes = fields.as_flattened_mut();
        for byte in &mut *bytes {
            *byte ^= flip;
        }
        self.unit[STRIP * to + BYTES * self.first_lane..][..bytes.len()].copy_from_slice(bytes);
    }
}

/// The weights of one block of a strip, for `N` lanes from `first` on.
#[inline(always)]
pub fn dequantize<const N: usize>(layout: Layout, strip: &[Line], block: usize, first: usize) -> [[f32; N]; BLOCK] {
    let [low, high] = layout.planes();
    let mut columns = [[0.0; N]; BLOCK];
    let unit = strip[block / blocks(layout) * unit_lines(layout)..].as_flattened();
    let (steps, planes) = places(layout, block % blocks(layout));
    let planes = &unit[STRIP * planes..][..STRIP * 4 * layout.bits];
    let words = |word: usize| &cast_slice::<_, [u32; STRIP]>(planes)[word][first..][..N];
    for (group, columns) in columns.chunks_mut(layout.group_len()).enumerate() {
        let [scales, offsets] = [0, 1].map(|kind| -> [f32; N] {
            let step = steps + kind * groups(layout) + group;
            std::array::from_fn(|lane| match (kind == 0 || layout.has_offset, first + lane) {
                (false, _) => 0.0,
                (true, lane) => {
                    let factor = layout.factor(cast_slice(unit)[STRIP * kind + lane]);
                    if layout.has_steps() { factor * f32::from(unit[STRIP * step + lane] as i8) } else { factor }
                }
            })
        });
        for (col, column) in (group * layout.group_len()..).zip(columns) {
            let mut quants = [0; N];
            for (first_word, bits, from) in [(high, low, 0), (0, high, low)].into_iter().filter(|plane| plane.1 > 0) {
                let shift = col % 4 * 8 + col / 4 / bits * bits;
                for (quant, word) in quants.iter_mut().zip(words(first_word + col / 4 % bits)) {
                    *quant |= (word >> shift & ((1 << bits) - 1)) << from;
                }
            }
            for lane in 0..N {
                column[lane] = scales[lane] * layout.level(quants[lane] as u8) + offsets[lane];
            }
        }
    }
    columns
}

/// Adds the weights of one lane to `sums`.
pub fn add_lane(layout: Layout, strip: &[Line], lane: usize, sums: &mut [f32]) {
    for_shape!(layout, SHAPE => for (block, sums) in sums.chunks_mut(BLOCK).enumerate() {
        add_to(sums, dequantize::<1>(const { Layout::SHAPES[SHAPE] }.with_table_of(layout), strip, block, lane).as_flattened());
    });
}
