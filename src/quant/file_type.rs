//! The types that files hold weights in: floats, and GGUF's blocks. Each goes into its format without loss.

use std::borrow::Cow;

use super::fields::Bits;
use super::fields::Field::{self, *};
use super::{Format, Layout, Unit, codebooks, for_shape, minifloats, ternary};

#[derive(Debug, Clone, Copy)]
pub struct FileType {
    id: u32,
    name: &'static str,
    format: Format,
    coding: Coding,
}

/// How a file's bytes differ from those of the format.
#[derive(Debug, Clone, Copy)]
enum Coding {
    Same,
    /// The same units, with their bits in other places. Only one type of a shape may have this.
    Fields {
        fields: &'static [Field],
        block_bytes: usize,
    },
    Own(&'static Codec),
}

/// Converts whole blocks into other bytes.
type Conversion = fn(&[u8], &mut [u8]);

#[derive(Debug)]
pub(super) struct Codec {
    pub block_len: usize,
    pub block_bytes: usize,
    pub import: Conversion,
    /// `None` if the format holds rows that the type doesn't.
    pub export: Option<Conversion>,
}

impl PartialEq for FileType {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

const fn quants(count: usize, from: usize, run: usize) -> Field {
    Quants(Bits { count, from, run })
}

const fn steps(count: usize, from: usize, run: usize) -> Field {
    Steps(Bits { count, from, run })
}

impl FileType {
    pub const F32: Self = Self { id: 0, name: "F32", format: Format::F32, coding: Coding::Same };
    pub const F16: Self = Self { id: 1, name: "F16", format: Format::F16, coding: Coding::Same };
    pub const BF16: Self = Self { id: 30, name: "BF16", format: Format::Bf16, coding: Coding::Same };

    pub const ALL: [Self; 29] = [
        Self::F32,
        Self::F16,
        Self::BF16,
        Self::blocks(8, "Q8_0", Layout::Q8_0, &[]),
        Self::blocks(2, "Q4_0", Layout::Q4_0, &[]),
        Self::blocks(6, "Q5_0", Layout::Q5_0, &[Factor, quants(1, 4, 1), quants(4, 0, 16)]),
        Self::blocks(3, "Q4_1", Layout::Q4_1, &[]),
        Self::blocks(7, "Q5_1", Layout::Q5_1, &[Factor, OffsetFactor, quants(1, 4, 1), quants(4, 0, 16)]),
        Self::blocks(10, "Q2_K", Layout::Q2_K, &[NibblePairs, quants(2, 0, 32), Factor, NegatedOffsetFactor]),
        Self::blocks(
            11,
            "Q3_K",
            Layout::Q3_K,
            &[quants(1, 2, 32), quants(2, 0, 32), steps(4, 0, 8), steps(2, 4, 4), Factor],
        ),
        Self::blocks(12, "Q4_K", Layout::Q4_K, &[Factor, NegatedOffsetFactor, SixBitPairs, quants(4, 0, 32)]),
        Self::blocks(
            13,
            "Q5_K",
            Layout::Q5_K,
            &[Factor, NegatedOffsetFactor, SixBitPairs, quants(1, 4, 32), quants(4, 0, 32)],
        ),
        Self::blocks(14, "Q6_K", Layout::Q6_K, &[quants(4, 0, 64), quants(2, 4, 32), ByteSteps, Factor]),
        Self::blocks(20, "IQ4_NL", Layout::IQ4_NL, &[]),
        Self::blocks(23, "IQ4_XS", Layout::IQ4_XS, &[Factor, steps(2, 4, 1), steps(4, 0, 1), quants(4, 0, 16)]),
        Self::blocks(41, "Q1_0", Layout::Q1_0, &[Factor, quants(1, 0, 1)]),
        Self::coded(42, "Q2_0", Format::Blocks(Layout::Q2_0), &ternary::Q2_0),
        Self::coded(35, "TQ2_0", Format::Blocks(Layout::Q2_0), &ternary::TQ2_0),
        Self::coded(34, "TQ1_0", Format::Blocks(Layout::Q2_0), &ternary::TQ1_0),
        Self::coded(21, "IQ3_S", Format::Blocks(Layout::IQ3_S), &codebooks::IQ3_S),
        Self::coded(18, "IQ3_XXS", Format::Blocks(Layout::IQ3_XXS), &codebooks::IQ3_XXS),
        Self::coded(22, "IQ2_S", Format::Blocks(Layout::IQ2), &codebooks::IQ2_S),
        Self::coded(17, "IQ2_XS", Format::Blocks(Layout::IQ2), &codebooks::IQ2_XS),
        Self::coded(16, "IQ2_XXS", Format::Blocks(Layout::IQ2), &codebooks::IQ2_XXS),
        Self::coded(29, "IQ1_M", Format::Blocks(Layout::IQ1_M), &codebooks::IQ1_M),
        Self::coded(19, "IQ1_S", Format::Blocks(Layout::IQ1_S), &codebooks::IQ1_S),
        Self::coded(39, "MXFP4", Format::Blocks(Layout::MXFP4), &minifloats::MXFP4),
        Self::coded(40, "NVFP4", Format::F16, &minifloats::NVFP4),
        Self::coded(43, "F8_E4M3", Format::F16, &minifloats::F8_E4M3),
    ];

    const fn blocks(id: u32, name: &'static str, layout: Layout, fields: &'static [Field]) -> Self {
        let block_bytes = Field::total_bytes(fields, layout);
        let coding = if fields.is_empty() { Coding::Same } else { Coding::Fields { fields, block_bytes } };
        Self { id, name, format: Format::Blocks(layout), coding }
    }

    const fn coded(id: u32, name: &'static str, format: Format, codec: &'static Codec) -> Self {
        Self { id, name, format, coding: Coding::Own(codec) }
    }

    /// By its number in a GGUF file.
    pub fn from_id(id: u32) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.id == id)
    }

    /// The type that a format is written as.
    pub fn holding(format: Format) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.format == format && kind.is_writable())
    }

    pub fn is_writable(self) -> bool {
        !matches!(self.coding, Coding::Own(Codec { export: None, .. }))
    }

    /// The format, if a file's bytes are its floats as they stand.
    pub fn floats(self) -> Option<Format> {
        Some(self.format).filter(|format| matches!(self.coding, Coding::Same) && !format.is_quantized())
    }

    pub fn id(self) -> u32 {
        self.id
    }

    pub fn name(self) -> &'static str {
        self.name
    }

    pub fn format(self) -> Format {
        self.format
    }

    /// The length of a row in a file is a multiple of this.
    pub fn block_len(self) -> usize {
        match self.coding {
            Coding::Own(codec) => codec.block_len,
            _ => self.format.layout().map_or(1, Layout::unit_len),
        }
    }

    pub fn block_bytes(self) -> usize {
        match self.coding {
            Coding::Own(codec) => codec.block_bytes,
            Coding::Fields { block_bytes, .. } => block_bytes,
            Coding::Same => self.format.row_bytes(self.block_len()),
        }
    }

    pub fn row_bytes(self, len: usize) -> usize {
        len.div_ceil(self.block_len()) * self.block_bytes()
    }

    pub fn decode(self, bytes: &[u8], values: &mut [f32]) {
        let (Coding::Fields { .. }, Format::Blocks(layout)) = (self.coding, self.format) else {
            return self.format.decode(&self.import(bytes), values);
        };
        assert_eq!(bytes.len(), self.row_bytes(values.len()));
        let read = Self::block_reader(layout);
        let mut unit = Unit::default();
        for (bytes, values) in bytes.chunks_exact(self.block_bytes()).zip(values.chunks_mut(layout.unit_len())) {
            read(bytes, &mut unit);
            unit.decode(layout, values);
        }
    }

    /// What unpacks one block of the type that has this layout's units as [`Coding::Fields`].
    fn block_reader(layout: Layout) -> fn(&[u8], &mut Unit) {
        fn read<const SHAPE: usize>(bytes: &[u8], unit: &mut Unit) {
            Field::read_all(const { FileType::fields_of(SHAPE) }, bytes, const { Layout::SHAPES[SHAPE] }, unit);
        }
        for_shape!(layout, SHAPE => read::<SHAPE>)
    }

    /// From a file's bytes to those of [`Self::format`].
    pub fn import(self, bytes: &[u8]) -> Cow<'_, [u8]> {
        fn import<const SHAPE: usize>(bytes: &[u8], held: &mut [u8]) {
            let (layout, fields) = const { (Layout::SHAPES[SHAPE], FileType::fields_of(SHAPE)) };
            let mut unit = Unit::default();
            let block_bytes = const { Field::total_bytes(FileType::fields_of(SHAPE), Layout::SHAPES[SHAPE]) };
            for (bytes, held) in bytes.chunks_exact(block_bytes).zip(held.chunks_exact_mut(layout.unit_bytes())) {
                Field::read_all(fields, bytes, layout, &mut unit);
                layout.pack_constant(&unit, held);
            }
        }
        if matches!(self.coding, Coding::Same) {
            return bytes.into();
        }
        let mut held = vec![0; self.format.row_bytes(bytes.len() / self.block_bytes() * self.block_len())];
        match (self.coding, self.format) {
            (Coding::Own(codec), _) => (codec.import)(bytes, &mut held),
            (_, Format::Blocks(layout)) => {
                for_shape!(layout, SHAPE => if const { !Self::fields_of(SHAPE).is_empty() } { import::<SHAPE>(bytes, &mut held) });
            }
            _ => unreachable!("only blocks have fields"),
        }
        held.into()
    }

    /// By its index in [`Layout::SHAPES`].
    const fn fields_of(shape: usize) -> &'static [Field] {
        let mut kinds = Self::ALL.as_slice();
        while let [kind, rest @ ..] = kinds {
            if let (Coding::Fields { fields, .. }, Format::Blocks(layout)) = (kind.coding, kind.format)
                && layout.shape() == shape
            {
                return fields;
            }
            kinds = rest;
        }
        &[]
    }

    /// The other way. The type must be [writable](Self::is_writable).
    pub fn export(self, held: &[u8], bytes: &mut [u8]) {
        match (self.coding, self.format) {
            (Coding::Own(codec), _) => codec.export.expect("the type is writable")(held, bytes),
            (Coding::Fields { fields, .. }, Format::Blocks(layout)) => {
                let mut unit = Unit::default();
                let blocks = bytes.chunks_exact_mut(self.block_bytes());
                for (bytes, held) in blocks.zip(held.chunks_exact(layout.unit_bytes())) {
                    layout.unpack(held, &mut unit);
                    Field::write_all(fields, &unit, layout, bytes);
                }
            }
            _ => bytes.copy_from_slice(held),
        }
    }
}
