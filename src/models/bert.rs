//! The BERT encoder: learned positions, then post-norm layers in which every token sees the whole text.

use super::weights::ModelWeights;
use super::{Blueprint, Outline, STEP_ROWS, Settings, activation, lookup_program};
use crate::error::Result;
use crate::ir::{Activation, Attention, Cache, Epilogue, Limits, Norm, ProgramBuilder, Projection};
use crate::load::{Checkpoint, Config};

struct Layer {
    qkv: Projection,
    attention_out: Projection,
    attention_norm: Norm,
    up: Projection,
    down: Projection,
    mlp_norm: Norm,
}

pub(super) fn build(config: &Config, checkpoint: &Checkpoint, settings: Settings) -> Result<Blueprint> {
    let (vocab, hidden, inner) =
        (config.size("vocab_size")?, config.size("hidden_size")?, config.size("intermediate_size")?);
    let (heads, positions) = (config.size("num_attention_heads")?, config.size_or("max_position_embeddings", 512)?);
    if !hidden.is_multiple_of(heads) {
        return Err(config.invalid("num_attention_heads", "must divide `hidden_size`"));
    }
    if config.get::<String>("position_embedding_type")?.is_some_and(|kind| kind != "absolute") {
        return Err(config.unsupported("position_embedding_type", "absolute"));
    }
    if config.get("is_decoder")? == Some(true) {
        return Err(config.unsupported("is_decoder", "BERT as an encoder"));
    }
    let epsilon = config.positive("layer_norm_eps")?.unwrap_or(1e-12);
    let activate = Epilogue::Activate(activation(config, Activation::Gelu)?);

    // A text can't be split over steps.
    let rows = STEP_ROWS.max(positions);
    let mut weights = ModelWeights::new(checkpoint, settings, Limits { rows, outputs: STEP_ROWS });
    let root = if checkpoint.has("bert.embeddings.word_embeddings.weight") { "bert." } else { "" };
    let embeddings = weights.vocabulary(&format!("{root}embeddings.word_embeddings"), vocab, hidden)?;
    // Every token of a single text has type 0, so that type's row is added to each position's.
    let table =
        |name: &str, rows: usize| checkpoint.tensor(&format!("{root}embeddings.{name}.weight"), &[rows, hidden]);
    let first_type = table("token_type_embeddings", config.size_or("type_vocab_size", 2)?)?.row_values(0);
    let by_position = table("position_embeddings", positions)?;
    let typed =
        |position| by_position.row_values(position).iter().zip(&first_type).map(|(place, kind)| place + kind).collect();
    let position_table = weights.computed_table((0..positions).map(typed).collect());
    let embedding_norm = weights.layer_norm(&format!("{root}embeddings.LayerNorm"), hidden, epsilon)?;
    let layer = |index: usize| {
        let scope = format!("{root}encoder.layer.{index}");
        let qkv = [("attention.self.query", hidden), ("attention.self.key", hidden), ("attention.self.value", hidden)];
        Ok(Layer {
            qkv: weights.linear(&scope, &qkv, hidden, true)?,
            attention_out: weights.linear(&scope, &[("attention.output.dense", hidden)], hidden, true)?,
            attention_norm: weights.layer_norm(&format!("{scope}.attention.output.LayerNorm"), hidden, epsilon)?,
            up: weights.linear(&scope, &[("intermediate.dense", inner)], hidden, true)?,
            down: weights.linear(&scope, &[("output.dense", hidden)], inner, true)?,
            mlp_norm: weights.layer_norm(&format!("{scope}.output.LayerNorm"), hidden, epsilon)?,
        })
    };
    let layers: Vec<_> = (0..config.size("num_hidden_layers")?).map(layer).collect::<Result<_>>()?;
    // Keys and values are needed only within their layer, so all layers share one cache.
    let head_dim = hidden / heads;
    let cache = weights.graph.add(Cache { kv_heads: heads, head_dim });
    let attention = Attention { cache, heads, rope: None, scale: (head_dim as f32).sqrt().recip(), causal: false };

    let mut program = ProgramBuilder::new(&mut weights.graph);
    let mut x = program.embed(embeddings);
    program.add_positions(x, position_table);
    x = program.norm(x, embedding_norm);
    for layer in &layers {
        let qkv = program.linear(x, None, layer.qkv, Epilogue::Store);
        let attended = program.attention(qkv, attention);
        program.add_linear(x, attended, layer.attention_out);
        x = program.norm(x, layer.attention_norm);
        let widened = program.linear(x, None, layer.up, activate);
        program.add_linear(x, widened, layer.down);
        x = program.norm(x, layer.mlp_norm);
    }
    let pooled = program.pool(x);
    let forward = program.finish(&[pooled]);

    let lookup = lookup_program(&mut weights.graph, embeddings);
    Ok(weights.finish(Outline { is_decoder: false, vocab, hidden, layers: layers.len(), positions, forward, lookup }))
}
