//! Putting a shader module together from constants, snippets and one op's file.

use std::fmt::Write;
use std::hash::{Hash, Hasher};

use super::features::{Features, Fragments};
use super::tiles::low_bits;
use super::unroll::unrolled;
use crate::ir::Matrix;
use crate::quant::{BLOCK, Format, Levels};

/// A file in `shaders/`.
macro_rules! wgsl {
    ($name:literal) => {
        crate::backend::gpu::shader::File {
            name: $name,
            text: include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/shaders/", $name, ".wgsl")),
        }
    };
}

/// Starts the shader of the op in the file of this name.
macro_rules! shader {
    ($name:literal) => {
        Shader::new(wgsl!($name))
    };
}

pub(super) use {shader, wgsl};

/// A shader's file is known by its name, which is far quicker to compare than its text.
#[derive(Clone, Copy, Eq)]
pub struct File {
    pub name: &'static str,
    pub text: &'static str,
}

impl PartialEq for File {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Hash for File {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Shader {
    pub name: &'static str,
    header: String,
    pub files: Vec<File>,
}

impl Shader {
    pub fn new(file: File) -> Self {
        Self::snippet(file).with(wgsl!("lib/step")).with(wgsl!("lib/finite"))
    }

    /// A part of a shader, for [`Self::join`].
    pub fn snippet(file: File) -> Self {
        Self { name: file.name, header: String::new(), files: vec![file] }
    }

    pub fn with(mut self, snippet: File) -> Self {
        self.files.push(snippet);
        self
    }

    pub fn join(mut self, part: &Self) -> Self {
        self.header += &part.header;
        self.files.extend(&part.files);
        self
    }

    /// Defines a constant as a WGSL expression.
    pub fn define(mut self, name: &str, value: impl std::fmt::Display) -> Self {
        writeln!(self.header, "const {name} = {value};").expect("a string has room");
        self
    }

    pub fn size(self, name: &str, value: usize) -> Self {
        self.define(name, format_args!("{value}u"))
    }

    pub fn float(self, name: &str, value: f32) -> Self {
        self.define(name, format_args!("{value:e}f"))
    }

    /// For a workgroup that adds up what some `wanted` threads have.
    pub fn reducing(self, device: &Features, wanted: usize) -> Self {
        self.with(wgsl!("lib/reduce")).neighbours(device).size("THREADS", wanted.next_power_of_two().clamp(64, 256))
    }

    /// For threads that pass values to their neighbours, where the device lets them.
    pub fn neighbours(self, device: &Features) -> Self {
        match device.neighbours {
            1 => self.with(wgsl!("lib/neighbours_none")),
            count => self.with(wgsl!("lib/neighbours")).size("NEIGHBOURS", count),
        }
    }

    pub fn enable(mut self, extension: &str) -> Self {
        self.header.insert_str(0, &format!("enable {extension};\n"));
        self
    }

    pub fn fragments(mut self, Fragments { side, largest_subgroup, is_metal }: Fragments) -> Self {
        self = self.enable("wgpu_cooperative_matrix").enable("f16");
        for (name, kind) in [("Left", "f16, A"), ("Right", "f16, B"), ("Sum", "f32, C")] {
            self.header += &format!("alias {name}Fragment = coop_mat{side}x{side}<{kind}>;\n");
        }
        let api = if is_metal { wgsl!("lib/fragments_metal") } else { wgsl!("lib/fragments_vulkan") };
        self.with(api).size("FRAGMENT", side).size("LARGEST_SUBGROUP", largest_subgroup)
    }

    pub fn weights(self, Matrix { format, cols, .. }: Matrix) -> Self {
        let shader = self.with(wgsl!("lib/weights")).size("COLS", cols).size("LOW_BITS", low_bits(format));
        let Format::Blocks(layout) = format else {
            return shader.with(wgsl!("lib/weights_floats")).define("BF16", format == Format::Bf16);
        };
        let table = layout.table().copied().unwrap_or_default().map(|level| level ^ i8::MIN);
        let ([a, b, c, d], blocks): ([u32; 4], _) = (bytemuck::cast(table), layout.unit_len() / BLOCK);
        shader
            .with(wgsl!("lib/weights_blocks"))
            .size("HIGH_BITS", layout.planes()[1])
            .size("LEVEL_BITS", layout.level_bits())
            .define("HAS_SIGNS", layout.levels == Levels::Signs)
            .define("HAS_FP4", layout.levels == Levels::Fp4)
            .define("HAS_TABLE", matches!(layout.levels, Levels::Table(_)))
            .float("MULTIPLIER", layout.multiplier())
            .define("TABLE", format_args!("vec4({a}u, {b}u, {c}u, {d}u)"))
            .define("HAS_OFFSET", layout.has_offset)
            .size("UNIT_BLOCKS", blocks)
            .size("BLOCK_STEPS", layout.steps() / blocks)
    }

    pub fn source(&self) -> String {
        unrolled(self.files.iter().fold(self.header.clone(), |source, file| source + "\n" + file.text))
    }
}
