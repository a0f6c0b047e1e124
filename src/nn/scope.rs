//! Modules by their names in transformers, for a network that has no spec, and so no place in a GGUF file.

use super::Module;
use super::module::{Filter, NormModule};
use crate::error::Result;
use crate::formats::{Checkpoint, Tensor};

/// The tensors whose names begin with one prefix.
#[derive(Clone)]
pub struct Scope<'a> {
    pub checkpoint: &'a Checkpoint,
    /// Empty, or ending with a dot.
    prefix: String,
}

impl<'a> Scope<'a> {
    pub fn new(checkpoint: &'a Checkpoint) -> Self {
        Self { checkpoint, prefix: String::new() }
    }

    pub fn at(&self, name: impl std::fmt::Display) -> Self {
        Self { checkpoint: self.checkpoint, prefix: format!("{}{name}.", self.prefix) }
    }

    pub fn tensor(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        self.checkpoint.tensor(&format!("{}{name}", self.prefix), shape)
    }

    pub fn values(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        self.checkpoint.values(&format!("{}{name}", self.prefix), shape)
    }

    pub fn table(&self, name: &str, rows: usize, cols: usize) -> Result<Tensor> {
        self.at(name).tensor("weight", &[rows, cols])
    }

    fn bias(&self, name: &str, width: usize) -> Result<Option<Vec<f32>>> {
        self.at(name).values("bias", &[width]).map(Some)
    }

    /// A linear module with a bias.
    pub fn linear(&self, name: &str, rows: usize, cols: usize) -> Result<Module> {
        let weights = self.table(name, rows, cols)?;
        Ok(Module { bias: self.bias(name, rows)?, ..weights.into() })
    }

    /// This scope's convolution with its bias, as a matrix for rows that have their `taps` side by side.
    pub fn kernel(&self, outputs: usize, inputs: usize, taps: usize) -> Result<Module> {
        let weights = self.tensor("weight", &[outputs, inputs, taps])?.gathered(
            [outputs, taps * inputs],
            move |row| row * inputs * taps,
            |col| col % inputs * taps + col / inputs,
        );
        Ok(Module { bias: Some(self.values("bias", &[outputs])?), ..weights.into() })
    }

    /// A depthwise convolution with a bias.
    pub fn filter(&self, name: &str, channels: usize, taps: usize) -> Result<Filter> {
        Ok(Filter::new(taps, &self.at(name).values("weight", &[channels, 1, taps])?, self.bias(name, channels)?))
    }

    pub fn layer_norm(&self, name: &str, width: usize, epsilon: f32) -> Result<NormModule> {
        Ok(NormModule { gain: self.at(name).values("weight", &[width])?, bias: self.bias(name, width)?, epsilon })
    }
}
