//! The pieces that a packed unit is made of. A list of them describes a block type, for reading and for writing.

use super::{BLOCK, Layout, Unit};

#[derive(Debug, Clone, Copy)]
pub enum Field {
    Factor,
    OffsetFactor,
    NegatedOffsetFactor,
    /// Some bits of every quant.
    Quants(Bits),
    /// Some bits of every step, which has 32 added.
    Steps(Bits),
    ByteSteps,
    ByteOffsetSteps,
    /// A byte for each group, with its step below its offset's.
    NibblePairs,
    /// Eight steps and eight of offsets in twelve bytes. The first four of each fill the low six bits of a byte. The
    /// others have a nibble in the last four bytes, and their top bits above those of the first four.
    SixBitPairs,
}

/// `count` bits of each value, from bit `from` up. Each `run` values in turn fill the next bits of `run` bytes.
#[derive(Debug, Clone, Copy)]
pub struct Bits {
    pub count: usize,
    pub from: usize,
    pub run: usize,
}

/// Calls `$function::<COUNT, RUN>`, whose loops the compiler can then unroll and vectorise.
macro_rules! for_bits {
    ($bits:expr, $function:ident $arguments:tt) => {
        for_bits!($bits, $function $arguments: 1 1, 1 4, 1 32, 2 1, 2 4, 2 8, 2 32, 4 1, 4 8, 4 16, 4 32, 4 64, 8 32)
    };
    ($bits:expr, $function:ident $arguments:tt: $($count:literal $run:literal),+) => {
        match ($bits.count, $bits.run) {
            $(($count, $run) => $function::<$count, $run> $arguments,)+
            _ => unreachable!("no block type has these bits"),
        }
    };
}

/// A loop that is unrolled, so that where the list is a constant each field becomes just its own few instructions.
macro_rules! for_each_field {
    ($field:ident in $fields:ident => $body:block) => {
        for_each_field!($field in $fields => $body: 0 1 2 3 4)
    };
    ($field:ident in $fields:ident => $body:block: $($index:literal)+) => {{
        assert!($fields.len() <= [$($index),+].len());
        $(if let Some(&$field) = $fields.get($index) $body)+
    }};
}

/// Changes each eight bytes of `target`, as one word, by those of `source`.
#[inline(always)]
fn mix<const RUN: usize>(target: &mut [u8; RUN], source: &[u8; RUN], change: impl Fn(u64, u64) -> u64) {
    let word = |bytes: &[u8]| u64::from_le_bytes(std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0)));
    for (target, source) in target.chunks_exact_mut(RUN.min(8)).zip(source.chunks_exact(RUN.min(8))) {
        target.copy_from_slice(&change(word(target), word(source)).to_le_bytes()[..RUN.min(8)]);
    }
}

pub const EACH_BYTE: u64 = u64::MAX / 255;

/// The sign bit of a factor.
pub const SIGN: u16 = 0x8000;

/// Byte n has bit n.
#[inline(always)]
pub fn bits_to_bytes(bits: u8) -> u64 {
    // Byte n keeps bit n, and a carry takes that to its top.
    let tops = ((u64::from(bits) * EACH_BYTE) & 0x8040_2010_0804_0201) + EACH_BYTE * 127;
    tops >> 7 & EACH_BYTE
}

impl Bits {
    /// The mask of a value's bits in each byte, and what makes quants of eight bits unsigned.
    const fn mask_and_flip(count: usize) -> (u64, u64) {
        (EACH_BYTE * (255 >> (8 - count)), if count == 8 { EACH_BYTE << 7 } else { 0 })
    }

    /// A field that starts at bit 0 must come first: it clears the values.
    #[inline(always)]
    pub fn read(self, bytes: &[u8], values: &mut [u8]) {
        #[inline(always)]
        fn read<const COUNT: usize, const RUN: usize>(bytes: &[u8], from: usize, values: &mut [u8]) {
            let (mask, flip) = Bits::mask_and_flip(COUNT);
            let kept = if from == 0 { 0 } else { u64::MAX };
            if (COUNT, RUN) == (1, 1) {
                for (&byte, values) in bytes.iter().zip(values.as_chunks_mut::<8>().0) {
                    mix(values, &bits_to_bytes(byte).to_le_bytes(), |old, bits| old & kept | bits << from);
                }
                return;
            }
            for (bytes, runs) in
                bytes.as_chunks::<RUN>().0.iter().zip(values.as_chunks_mut::<RUN>().0.chunks_exact_mut(8 / COUNT))
            {
                for (place, values) in runs.iter_mut().enumerate() {
                    mix(values, bytes, |old, bytes| old & kept | ((bytes >> (place * COUNT) & mask) ^ flip) << from);
                }
            }
        }
        for_bits!(self, read(bytes, self.from, values));
    }

    #[inline(always)]
    pub fn write(self, values: &[u8], bytes: &mut [u8]) {
        #[inline(always)]
        fn write<const COUNT: usize, const RUN: usize>(values: &[u8], from: usize, bytes: &mut [u8]) {
            let (mask, flip) = Bits::mask_and_flip(COUNT);
            for (bytes, runs) in
                bytes.as_chunks_mut::<RUN>().0.iter_mut().zip(values.as_chunks::<RUN>().0.chunks_exact(8 / COUNT))
            {
                let mut packed = [flip as u8; RUN];
                for (place, values) in runs.iter().enumerate() {
                    mix(&mut packed, values, |old, values| old ^ (values >> from & mask) << (place * COUNT));
                }
                *bytes = packed;
            }
        }
        for_bits!(self, write(values, self.from, bytes));
    }
}

impl Field {
    #[inline(always)]
    const fn bytes(self, layout: Layout) -> usize {
        match self {
            Self::Factor | Self::OffsetFactor | Self::NegatedOffsetFactor => 2,
            Self::Quants(bits) => layout.unit_len() * bits.count / 8,
            Self::Steps(bits) => layout.steps() * bits.count / 8,
            Self::ByteSteps | Self::ByteOffsetSteps | Self::NibblePairs => layout.steps(),
            Self::SixBitPairs => 12,
        }
    }

    pub const fn total_bytes(fields: &[Self], layout: Layout) -> usize {
        match fields {
            [] => 0,
            [first, rest @ ..] => first.bytes(layout) + Self::total_bytes(rest, layout),
        }
    }

    #[inline(always)]
    pub fn read_all(fields: &[Self], bytes: &[u8], layout: Layout, unit: &mut Unit) {
        // Files put some high bits before the low ones.
        Self::read_some(fields, bytes, layout, unit, false);
        Self::read_some(fields, bytes, layout, unit, true);
    }

    #[inline(always)]
    fn read_some(fields: &[Self], mut bytes: &[u8], layout: Layout, unit: &mut Unit, are_high: bool) {
        for_each_field!(field in fields => {
            let own = bytes.split_off(..field.bytes(layout)).expect("the fields fit");
            if matches!(field, Self::Quants(Bits { from: 1.., .. }) | Self::Steps(Bits { from: 1.., .. })) == are_high {
                field.read(own, unit);
            }
        });
    }

    #[inline(always)]
    pub fn write_all(fields: &[Self], unit: &Unit, layout: Layout, mut bytes: &mut [u8]) {
        for_each_field!(field in fields => {
            field.write(unit, bytes.split_off_mut(..field.bytes(layout)).expect("the fields fit"));
        });
    }

    /// One block's planes, as a layout has them.
    #[inline(always)]
    pub fn read_planes([low, high]: [usize; 2], bytes: &[u8], quants: &mut [u8; BLOCK]) {
        Bits { count: low, from: 0, run: 4 * low }.read(&bytes[..4 * low], quants);
        if high > 0 {
            Bits { count: high, from: low, run: 4 * high }.read(&bytes[4 * low..], quants);
        }
    }

    #[inline(always)]
    pub fn write_planes([low, high]: [usize; 2], quants: &[u8; BLOCK], bytes: &mut [u8]) {
        Bits { count: low, from: 0, run: 4 * low }.write(quants, &mut bytes[..4 * low]);
        if high > 0 {
            Bits { count: high, from: low, run: 4 * high }.write(quants, &mut bytes[4 * low..]);
        }
    }

    #[inline(always)]
    fn read(self, bytes: &[u8], unit: &mut Unit) {
        let half = || u16::from_le_bytes([bytes[0], bytes[1]]);
        let [steps, offset_steps] = [&mut unit.steps, &mut unit.offset_steps].map(bytemuck::bytes_of_mut);
        match self {
            Self::Factor => unit.factor = half(),
            Self::OffsetFactor => unit.offset_factor = half(),
            Self::NegatedOffsetFactor => unit.offset_factor = half() ^ SIGN,
            Self::Quants(bits) => bits.read(bytes, &mut unit.quants),
            Self::Steps(bits) => {
                bits.read(bytes, steps);
                if bits.from > 0 {
                    steps.iter_mut().for_each(|step| *step = step.wrapping_sub(32));
                }
            }
            Self::ByteSteps => steps[..bytes.len()].copy_from_slice(bytes),
            Self::ByteOffsetSteps => offset_steps[..bytes.len()].copy_from_slice(bytes),
            Self::NibblePairs => {
                for (group, byte) in bytes.iter().enumerate() {
                    steps[group] = byte & 15;
                    offset_steps[group] = byte >> 4;
                }
            }
            Self::SixBitPairs => {
                for (kind, steps) in [steps, offset_steps].into_iter().enumerate() {
                    for group in 0..4 {
                        let first = bytes[4 * kind + group];
                        let nibble = bytes[8 + group] >> (4 * kind) & 15;
                        steps[group] = first & 63;
                        steps[4 + group] = first >> 6 << 4 | nibble;
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn write(self, unit: &Unit, bytes: &mut [u8]) {
        let [steps, offset_steps] = [&unit.steps, &unit.offset_steps].map(bytemuck::bytes_of);
        match self {
            Self::Factor => bytes.copy_from_slice(&unit.factor.to_le_bytes()),
            Self::OffsetFactor => bytes.copy_from_slice(&unit.offset_factor.to_le_bytes()),
            Self::NegatedOffsetFactor => bytes.copy_from_slice(&(unit.offset_factor ^ SIGN).to_le_bytes()),
            Self::Quants(bits) => bits.write(&unit.quants, bytes),
            Self::Steps(bits) => bits.write(&unit.steps.map(|step| step.wrapping_add(32) as u8), bytes),
            Self::ByteSteps => bytes.copy_from_slice(&steps[..bytes.len()]),
            Self::ByteOffsetSteps => bytes.copy_from_slice(&offset_steps[..bytes.len()]),
            Self::NibblePairs => {
                for (group, byte) in bytes.iter_mut().enumerate() {
                    *byte = steps[group] | offset_steps[group] << 4;
                }
            }
            Self::SixBitPairs => {
                for group in 0..4 {
                    bytes[group] = steps[group] | steps[4 + group] >> 4 << 6;
                    bytes[4 + group] = offset_steps[group] | offset_steps[4 + group] >> 4 << 6;
                    bytes[8 + group] = steps[4 + group] & 15 | offset_steps[4 + group] << 4;
                }
            }
        }
    }
}
