//! LFM2: gated short convolutions, with some attention layers.

use serde_json::json;

use super::decoder::{Branch, Decoder, Mixer, Names, Normed, mixers};
use super::net::Net;
use super::scope::Scope;
use crate::error::Result;
use crate::ir::{Activation, ConvolutionForm, Epilogue};
use crate::load::Config;

const NAMES: Names = Names {
    mixer_norm: "operator_norm",
    mlp_norm: "ffn_norm",
    final_norm: "embedding_norm",
    output_norms: None,
    head_norms: Some(["q_layernorm", "k_layernorm"]),
    attention_out: "out_proj",
    mlp: "feed_forward",
    gate_up_down: ["w1", "w3", "w2"],
};

pub fn describe(config: &Config) -> Result<Decoder> {
    let config = config.with_defaults(json!({
        "num_key_value_heads": 8, "intermediate_size": 12_288, "max_position_embeddings": 128_000, "rope_theta": 1e6,
        "tie_word_embeddings": true, "conv_L_cache": 3, "block_multiple_of": 256, "block_ffn_dim_multiplier": 1,
        "block_auto_adjust_ff_dim": true,
    }));
    let (attending, conv) = (config.get::<Vec<usize>>("full_attn_idxs")?, Mixer::Recurrent(short_convolution));
    let rule = |index| if attending.as_ref().is_none_or(|layers| layers.contains(&index)) { Mixer::Full } else { conv };
    let decoder = Decoder::new(&config)?;
    Ok(Decoder {
        names: NAMES,
        layers: mixers(&config, &[("conv", conv)], rule)?,
        inner: inner_width(&config, decoder.inner)?,
        activation: Activation::Silu,
        epsilon: config.positive("norm_eps")?.unwrap_or(1e-5),
        is_tied: config.get("tie_embedding")?.unwrap_or(decoder.is_tied),
        ..decoder
    })
}

/// The config gives the width that a feed-forward without a gate would have.
fn inner_width(config: &Config, intermediate: usize) -> Result<usize> {
    let mut width = config.size_or("block_ff_dim", intermediate)?;
    if config.flag("block_auto_adjust_ff_dim")? {
        width = 2 * width / 3;
        if let Some(multiplier) = config.get::<f64>("block_ffn_dim_multiplier")? {
            width = ((multiplier * width as f64) as u32 as usize).next_multiple_of(config.size("block_multiple_of")?);
        }
    }
    Ok(width.max(1))
}

fn short_convolution(
    decoder: &Decoder,
    layer: &Scope<'_>,
    net: &mut Net<'_>,
    Normed(x, norm): Normed,
) -> Result<Branch> {
    let (scope, hidden, has_bias) = (layer.at("conv"), decoder.hidden, decoder.config.flag("conv_bias")?);
    let projected = net.linear(x, norm, scope.linear("in_proj", 3 * hidden, hidden, has_bias)?, Epilogue::Store);
    let filter = scope.filter("conv", hidden, &decoder.config, "conv_L_cache", has_bias)?;
    Ok(Branch(
        net.convolve(projected, filter, ConvolutionForm::Gated),
        scope.linear("out_proj", hidden, hidden, has_bias)?,
    ))
}
