//! The formats that weights are held in, and conversion of a row to and from f32.
//!
//! Bytes are little-endian, at any alignment. The block formats are those of GGUF.

mod blocks;

pub use blocks::{BLOCK, BlockQ4, BlockQ8};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

const _: () = assert!(cfg!(target_endian = "little"), "model files are read as little-endian");

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Format {
    F32,
    F16,
    Bf16,
    Q8_0,
    Q4_0,
}

impl Format {
    pub fn is_quantized(self) -> bool {
        matches!(self, Self::Q8_0 | Self::Q4_0)
    }

    /// The bytes of `len` values. A last, partial block is padded with zeros.
    pub fn row_bytes(self, len: usize) -> usize {
        match self {
            Self::F32 => len * 4,
            Self::F16 | Self::Bf16 => len * 2,
            Self::Q8_0 => len.div_ceil(BLOCK) * size_of::<BlockQ8>(),
            Self::Q4_0 => len.div_ceil(BLOCK) * size_of::<BlockQ4>(),
        }
    }

    pub fn encode(self, values: &[f32], bytes: &mut [u8]) {
        assert_eq!(bytes.len(), self.row_bytes(values.len()));
        match self {
            Self::F32 => bytes.copy_from_slice(bytemuck::cast_slice(values)),
            Self::F16 => {
                for (values, bytes) in values.chunks(BLOCK).zip(bytes.chunks_mut(2 * BLOCK)) {
                    let halves = &mut [f16::ZERO; BLOCK][..values.len()];
                    halves.convert_from_f32_slice(values);
                    bytes.copy_from_slice(bytemuck::cast_slice(halves));
                }
            }
            Self::Bf16 => {
                for (value, bytes) in values.iter().zip(bytes.as_chunks_mut().0) {
                    *bytes = bf16::from_f32(*value).to_le_bytes();
                }
            }
            Self::Q8_0 => blocks::encode_row(values, bytes, BlockQ8::quantize),
            Self::Q4_0 => blocks::encode_row(values, bytes, BlockQ4::quantize),
        }
    }

    pub fn decode(self, bytes: &[u8], values: &mut [f32]) {
        assert_eq!(bytes.len(), self.row_bytes(values.len()));
        match self {
            Self::F32 => bytemuck::cast_slice_mut(values).copy_from_slice(bytes),
            Self::F16 => {
                for (values, bytes) in values.chunks_mut(BLOCK).zip(bytes.chunks(2 * BLOCK)) {
                    let halves = &mut [f16::ZERO; BLOCK][..values.len()];
                    bytemuck::cast_slice_mut(halves).copy_from_slice(bytes);
                    halves.convert_to_f32_slice(values);
                }
            }
            Self::Bf16 => {
                for (value, bytes) in values.iter_mut().zip(bytes.as_chunks().0) {
                    *value = f32::from_bits(u32::from(u16::from_le_bytes(*bytes)) << 16);
                }
            }
            Self::Q8_0 => blocks::decode_row(bytes, values, BlockQ8::dequantize),
            Self::Q4_0 => blocks::decode_row(bytes, values, BlockQ4::dequantize),
        }
    }

    /// Rewrites a row of `len` values from this format into `target`.
    pub fn convert(self, bytes: &[u8], len: usize, target: Self, output: &mut [u8]) {
        const PIECE: usize = 8 * BLOCK;
        if self == target {
            return output.copy_from_slice(bytes);
        }
        let mut values = [0.0; PIECE];
        let pieces = bytes.chunks(self.row_bytes(PIECE)).zip(output.chunks_mut(target.row_bytes(PIECE)));
        for (index, (bytes, output)) in pieces.enumerate() {
            let values = &mut values[..PIECE.min(len - index * PIECE)];
            self.decode(bytes, values);
            target.encode(values, output);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_equal_those_of_the_gguf_package() {
        let gold: serde_json::Value = serde_json::from_str(include_str!("../../tests/data/blocks.json")).unwrap();
        let floats = |json: &serde_json::Value| serde_json::from_value::<Vec<f32>>(json.clone()).unwrap();
        let values = floats(&gold["values"]);
        for (format, name) in [(Format::Q8_0, "q8_0"), (Format::Q4_0, "q4_0")] {
            let mut bytes = vec![0; format.row_bytes(values.len())];
            format.encode(&values, &mut bytes);
            assert_eq!(serde_json::json!(bytes), gold[name]["bytes"], "{name}");
            let mut decoded = vec![0.0; values.len()];
            format.decode(&bytes, &mut decoded);
            assert_eq!(decoded, floats(&gold[name]["decoded"]), "{name}");
        }
    }

    #[test]
    fn float_formats_keep_small_integers_at_any_length() {
        for len in [1, 31, 33, 300] {
            let values: Vec<f32> = (0..len).map(|index| index as f32 - 150.0).collect();
            for format in [Format::F32, Format::F16, Format::Bf16] {
                let (mut bytes, mut decoded) = (vec![0; format.row_bytes(len)], vec![0.0; len]);
                Format::F32.convert(bytemuck::cast_slice(&values), len, format, &mut bytes);
                format.decode(&bytes, &mut decoded);
                assert_eq!(decoded, values);
            }
        }
    }
}
