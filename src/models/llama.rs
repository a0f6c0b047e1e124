//! The Llama decoder: pre-norm layers of grouped-query attention with RoPE, and a gated feed-forward.

use super::weights::ModelWeights;
use super::{Blueprint, Outline, STEP_LOGITS, STEP_ROWS, Settings, activation, lookup_program, rope};
use crate::error::Result;
use crate::ir::{Activation, Attention, Cache, Epilogue, Limits, Norm, ProgramBuilder, Projection};
use crate::load::{Checkpoint, Config};

struct Layer {
    attention_norm: Norm,
    qkv: Projection,
    attention: Attention,
    attention_out: Projection,
    mlp_norm: Norm,
    gate_up: Projection,
    down: Projection,
}

pub(super) fn build(config: &Config, checkpoint: &Checkpoint, settings: Settings) -> Result<Blueprint> {
    let (vocab, hidden, inner) =
        (config.size("vocab_size")?, config.size("hidden_size")?, config.size("intermediate_size")?);
    let heads = config.size("num_attention_heads")?;
    let kv_heads = config.size_or("num_key_value_heads", heads)?;
    let head_dim = config.size_or("head_dim", hidden / heads)?;
    if !heads.is_multiple_of(kv_heads) {
        return Err(config.invalid("num_key_value_heads", "must divide `num_attention_heads`"));
    }
    if !head_dim.is_multiple_of(2) {
        return Err(config.invalid("head_dim", "must be even"));
    }
    let epsilon = config.positive("rms_norm_eps")?.unwrap_or(1e-6);
    let attention_bias = config.get("attention_bias")?.unwrap_or(false);
    let mlp_bias = config.get("mlp_bias")?.unwrap_or(false);
    let gate = Epilogue::Gate(activation(config, Activation::Silu)?);

    let mut weights = ModelWeights::new(checkpoint, settings, Limits { rows: STEP_ROWS, outputs: STEP_LOGITS });
    let rope = Some(weights.graph.add(rope::from_config(config, head_dim)?));
    let tied = config.get("tie_word_embeddings")?.unwrap_or(false);
    // A tied matrix is saved once, under either name.
    let only_head = tied && !checkpoint.has("model.embed_tokens.weight") && checkpoint.has("lm_head.weight");
    let embeddings = weights.vocabulary(if only_head { "lm_head" } else { "model.embed_tokens" }, vocab, hidden)?;
    let layer = |index: usize| {
        let scope = format!("model.layers.{index}");
        let (attn, mlp) = (format!("{scope}.self_attn"), format!("{scope}.mlp"));
        let qkv = [("q_proj", heads * head_dim), ("k_proj", kv_heads * head_dim), ("v_proj", kv_heads * head_dim)];
        let cache = weights.graph.add(Cache { kv_heads, head_dim });
        Ok(Layer {
            attention_norm: weights.rms_norm(&format!("{scope}.input_layernorm"), hidden, epsilon)?,
            qkv: weights.linear(&attn, &qkv, hidden, attention_bias)?,
            attention: Attention { cache, heads, rope, scale: (head_dim as f32).sqrt().recip(), causal: true },
            attention_out: weights.linear(&attn, &[("o_proj", hidden)], heads * head_dim, attention_bias)?,
            mlp_norm: weights.rms_norm(&format!("{scope}.post_attention_layernorm"), hidden, epsilon)?,
            gate_up: weights.gated(&mlp, ["gate_proj", "up_proj"], inner, hidden, mlp_bias)?,
            down: weights.linear(&mlp, &[("down_proj", hidden)], inner, mlp_bias)?,
        })
    };
    let layers: Vec<_> = (0..config.size("num_hidden_layers")?).map(layer).collect::<Result<_>>()?;
    let final_norm = weights.rms_norm("model.norm", hidden, epsilon)?;
    let head = if tied { embeddings } else { weights.vocabulary("lm_head", vocab, hidden)? };

    let mut program = ProgramBuilder::new(&mut weights.graph);
    let x = program.embed(embeddings);
    for layer in &layers {
        let qkv = program.linear(x, Some(layer.attention_norm), layer.qkv, Epilogue::Store);
        let attended = program.attention(qkv, layer.attention);
        program.add_linear(x, attended, layer.attention_out);
        let gated = program.linear(x, Some(layer.mlp_norm), layer.gate_up, gate);
        program.add_linear(x, gated, layer.down);
    }
    let wanted = program.pool(x);
    let state = program.norm(wanted, final_norm);
    let logits = program.linear(state, None, Projection { matrix: head, bias: None }, Epilogue::Store);
    let forward = program.finish(&[state, logits]);

    let lookup = lookup_program(&mut weights.graph, embeddings);
    let positions = config.size_or("max_position_embeddings", 2048)?;
    Ok(weights.finish(Outline { is_decoder: true, vocab, hidden, layers: layers.len(), positions, forward, lookup }))
}
