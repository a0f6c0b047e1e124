//! Llama, and the families that differ from it in a few settings.

use serde_json::json;

use super::decoder::{Decoder, sliding};
use super::rope::{self, Habits};
use crate::error::Result;
use crate::load::Config;

pub fn llama(config: &Config) -> Result<Decoder> {
    let config = config.with_defaults(json!({"max_position_embeddings": 2048}));
    Decoder { mlp_bias: config.flag("mlp_bias")?, ..Decoder::new(&config)? }.with_attention_bias()
}

pub fn mistral(config: &Config) -> Result<Decoder> {
    let config = config
        .with_defaults(json!({"num_key_value_heads": 8, "max_position_embeddings": 131_072, "sliding_window": 4096}));
    if config.has("layer_types") {
        return Err(config.unsupported("layer_types", "one kind of layer in a Mistral"));
    }
    let mut decoder = Decoder::new(&config)?;
    decoder.layers.fill(sliding(&config)?);
    Ok(decoder)
}

/// Phi-4 too.
pub fn phi3(config: &Config) -> Result<Decoder> {
    let config = config.with_defaults(json!({
        "max_position_embeddings": 4096, "original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5,
    }));
    let habits = Habits { is_partial: true, has_old_names: true };
    let mut decoder = Decoder::with_rotary(&config, |config, head_dim| rope::read(config, head_dim, habits))?;
    decoder.layers.fill(sliding(&config)?);
    Ok(Decoder { is_fused: true, ..decoder })
}

pub fn ernie4_5(config: &Config) -> Result<Decoder> {
    let config = config.with_defaults(json!({
        "num_key_value_heads": 2, "head_dim": 128, "max_position_embeddings": 131_072, "rms_norm_eps": 1e-5,
        "rope_theta": 500_000, "tie_word_embeddings": true,
    }));
    let bias = config.flag("use_bias")?;
    Ok(Decoder { turns_neighbours: true, qkv_bias: bias, out_bias: bias, mlp_bias: bias, ..Decoder::new(&config)? })
}
