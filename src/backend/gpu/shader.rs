//! Putting a shader module together from constants, snippets and one op's file.

use std::fmt::Write;

use crate::quant::Format;

/// The text of a file in `shaders/`.
macro_rules! wgsl {
    ($name:literal) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/shaders/", $name, ".wgsl"))
    };
}

/// Starts the shader of the op in the file of this name.
macro_rules! shader {
    ($name:literal) => {
        Shader::new($name, wgsl!($name))
    };
}

pub(super) use {shader, wgsl};

#[derive(Clone)]
pub struct Shader {
    pub name: &'static str,
    header: String,
    files: Vec<&'static str>,
}

impl Shader {
    pub fn new(name: &'static str, file: &'static str) -> Self {
        Self { name, header: String::new(), files: vec![wgsl!("lib/step"), file] }
    }

    pub fn with(mut self, snippet: &'static str) -> Self {
        self.files.push(snippet);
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

    pub fn weights(self, format: Format) -> Self {
        match format {
            Format::F32 => self.with(wgsl!("lib/weights_f32")),
            Format::F16 | Format::Bf16 => self.with(wgsl!("lib/weights_16")).define("BF16", format == Format::Bf16),
            Format::Blocks(layout) => {
                let [low, high] = layout.planes();
                let [a, b, c, d]: [u32; 4] = bytemuck::cast(layout.table().copied().unwrap_or_default());
                self.with(wgsl!("lib/weights_blocks"))
                    .with(match low {
                        8 => wgsl!("lib/plane_8"),
                        4 => wgsl!("lib/plane_4"),
                        _ => wgsl!("lib/plane_2"),
                    })
                    .size("LOW_BITS", low)
                    .size("HIGH_BITS", high)
                    .size("ZERO", layout.zero().into())
                    .define("HAS_TABLE", layout.table().is_some())
                    .define("TABLE", format_args!("vec4({a}u, {b}u, {c}u, {d}u)"))
                    .define("HAS_OFFSET", layout.has_offset)
                    .size("UNIT_TILES", layout.unit_len() / 4)
                    .size("STEPS", layout.steps())
            }
        }
    }

    pub fn source(&self) -> String {
        format!("{}\n{}", self.header, self.files.join("\n"))
    }
}
