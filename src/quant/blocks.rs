//! Blocks of 32 weights that share one f16 scale.

use std::array::from_fn;

use bytemuck::{Pod, Zeroable};
use half::f16;

pub const BLOCK: usize = 32;

/// Weight = quant × scale.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct BlockQ8 {
    pub scale: [u8; 2],
    pub quants: [i8; BLOCK],
}

/// Weight = (nibble − 8) × scale. Byte `i` holds weight `i` in its low nibble and `i + 16` in its high one.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct BlockQ4 {
    pub scale: [u8; 2],
    pub nibbles: [u8; BLOCK / 2],
}

impl BlockQ8 {
    pub(super) fn quantize(values: &[f32; BLOCK]) -> Self {
        let scale = largest_magnitude(values) / 127.0;
        let inverse = reciprocal(scale);
        Self { scale: f16::from_f32(scale).to_le_bytes(), quants: values.map(|value| round(value * inverse)) }
    }

    pub(super) fn dequantize(&self) -> [f32; BLOCK] {
        let scale = f16::from_le_bytes(self.scale).to_f32();
        self.quants.map(|quant| f32::from(quant) * scale)
    }
}

impl BlockQ4 {
    pub(super) fn quantize(values: &[f32; BLOCK]) -> Self {
        // The extreme value maps to −8, the end of the range that has no opposite.
        let magnitude = largest_magnitude(values);
        let extreme = values.iter().find(|value| value.abs() == magnitude).unwrap_or(&magnitude);
        let scale = extreme / -8.0;
        let inverse = reciprocal(scale);
        let quants = values.map(|value| ((value * inverse + 8.5) as u8).min(15));
        Self { scale: f16::from_f32(scale).to_le_bytes(), nibbles: from_fn(|i| quants[i] | quants[i + 16] << 4) }
    }

    pub(super) fn dequantize(&self) -> [f32; BLOCK] {
        let scale = f16::from_le_bytes(self.scale).to_f32();
        from_fn(|i| (f32::from(self.nibbles[i % 16] >> (i / 16 * 4) & 15) - 8.0) * scale)
    }
}

/// Magnitudes order as their bits do, and an integer maximum vectorises where a float one doesn't.
fn largest_magnitude(values: &[f32; BLOCK]) -> f32 {
    f32::from_bits(values.iter().fold(0, |largest, value| largest.max(value.abs().to_bits() as i32)) as u32)
}

fn reciprocal(scale: f32) -> f32 {
    if scale == 0.0 { 0.0 } else { 1.0 / scale }
}

/// `f32::round` for |value| < 128, in operations that vectorise on any CPU.
fn round(value: f32) -> i8 {
    // Adding 1.5 × 2²³ leaves the nearest integer in the low bits. Ties go to even there, so move them outwards.
    const SHIFT: f32 = 12_582_912.0;
    let nearest = value + SHIFT - SHIFT;
    let away = if (value - nearest).abs() == 0.5 { value + 0.5f32.copysign(value) } else { nearest };
    (away + SHIFT).to_bits() as i8
}

pub(super) fn encode_row<B: Pod>(values: &[f32], bytes: &mut [u8], quantize: impl Fn(&[f32; BLOCK]) -> B) {
    let blocks: &mut [B] = bytemuck::cast_slice_mut(bytes);
    let (whole, rest) = values.as_chunks();
    for (values, block) in whole.iter().zip(&mut *blocks) {
        *block = quantize(values);
    }
    if let Some(last) = blocks.get_mut(whole.len()) {
        *last = quantize(&from_fn(|i| rest.get(i).copied().unwrap_or(0.0)));
    }
}

pub(super) fn decode_row<B: Pod>(bytes: &[u8], values: &mut [f32], dequantize: impl Fn(&B) -> [f32; BLOCK]) {
    for (values, block) in values.chunks_mut(BLOCK).zip(bytemuck::cast_slice(bytes)) {
        values.copy_from_slice(&dequantize(block)[..values.len()]);
    }
}
