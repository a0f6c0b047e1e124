//! The format that each choice of `weights` gives a matrix. The mixtures are llama.cpp's of the same names.

use super::{Format, Layout};
use crate::options::Weights;

/// The ends of the names of modules whose errors cost most: those that give values, and feed-forwards' last.
const SENSITIVE: [&str; 12] = [
    "v_proj",
    "qkv_proj",
    "in_proj_qkv",
    "self.value",
    "attn.v",
    "c_attn",
    "Wqkv",
    "down_proj",
    "w2",
    "mlp.c_proj",
    "mlp.Wo",
    "output.dense",
];

#[derive(Clone, Copy)]
pub struct Recipe {
    pub weights: Weights,
    pub layers: usize,
}

impl Recipe {
    /// For the tensor of this Hugging Face name. `None` leaves it as it is stored.
    pub fn format(self, name: &str, cols: usize) -> Option<Format> {
        let is_mixed = matches!(self.weights, Weights::Q4KM | Weights::Q5KM);
        self.with_layout(cols, is_mixed && self.takes_more_bits(name))
    }

    /// For the matrix that gives the logits, into which its errors go straight.
    pub fn head_format(self, cols: usize) -> Option<Format> {
        self.with_layout(cols, true)
    }

    fn with_layout(self, cols: usize, takes_more_bits: bool) -> Option<Format> {
        // The second is for rows that aren't whole units of the first.
        let (layout, narrow) = match self.weights {
            Weights::Stored => return None,
            Weights::F32 => return Some(Format::F32),
            Weights::F16 => return Some(Format::F16),
            Weights::Bf16 => return Some(Format::Bf16),
            Weights::Q8_0 => (Layout::Q8_0, Layout::Q8_0),
            Weights::Q6K => (Layout::Q6_K, Layout::Q8_0),
            _ if takes_more_bits => (Layout::Q6_K, Layout::Q8_0),
            Weights::Q5KM => (Layout::Q5_K, Layout::Q5_1),
            Weights::Q4KM => (Layout::Q4_K, Layout::Q5_0),
            Weights::Q4_0 => (Layout::Q4_0, Layout::Q4_0),
        };
        Some(Format::Blocks(if layout.fits(cols) { layout } else { narrow }))
    }

    /// The sensitive modules of the first and last eighth of the layers, and of every third between.
    fn takes_more_bits(self, name: &str) -> bool {
        let module = name.strip_suffix(".weight").unwrap_or(name);
        let is_sensitive =
            SENSITIVE.iter().any(|end| module.ends_with(end)) && !module.ends_with("attention.output.dense");
        let (layer, eighth) = (name.split('.').find_map(|part| part.parse::<usize>().ok()), self.layers / 8);
        is_sensitive
            && layer.is_some_and(|layer| layer < eighth || layer >= 7 * self.layers / 8 || (layer - eighth) % 3 == 2)
    }
}
