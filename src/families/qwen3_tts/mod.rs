//! Qwen3-TTS: a talker that picks each frame's first code, a predictor for the frame's other codes, and a codec that
//! turns codes into audio.
//!
//! The talker is a Qwen3 whose tokens are those first codes. Its MRoPE has the same position on each axis, so a plain
//! RoPE serves. The predictor is one more program of its graph, and the codec has a graph of its own.

mod codec;
mod speak;
mod voice;

pub use codec::Codec;
use serde_json::json;
pub use voice::{Speaker, Voice};

use super::Family;
use super::family::Sources;
use super::qwen::qwen3;
use crate::error::Result;
use crate::formats::{Config, Tensor};
use crate::ir::{Activation, Epilogue, Experts, MatrixId, ProgramId, Routing, STEP_ROWS, Store};
use crate::nn::roles::{EMBEDDINGS, FINAL_NORM, HEAD};
use crate::nn::{Head, LayerSpec, ModelSpec, Net, Outline, STEP_LOGITS, Scope, Tensors, activation};
use crate::pipeline::PipelineBlueprint;

pub const QWEN3_TTS: Family = Family { pipeline: Some(pipeline), ..Family::new(&["qwen3_tts"], talker, &[]) };

/// The programs that a speech model has besides its talker.
#[derive(Clone, Copy)]
pub struct SpeechPrograms {
    /// Gives each token of a text as a row for the talker.
    pub text: ProgramId,
    /// Takes the talker's hidden state and then a frame's codes, and gives the logits of each next code. It is given
    /// the index of that code's head, and a 0, beside each row. Its cache is in [`Store::Head`].
    pub predict: ProgramId,
    /// Gives the means of codes' rows for the talker, and of those for the codec.
    pub gather: ProgramId,
}

/// Each of the three transformers runs a row at a time.
fn causal(spec: ModelSpec) -> Result<ModelSpec> {
    if spec.is_causal { Ok(spec) } else { Err(spec.config.unsupported("is_causal", "only true for speech")) }
}

fn talker(config: &Config) -> Result<ModelSpec> {
    let config = config.with_defaults(json!({
        "vocab_size": 3072, "hidden_size": 1024, "intermediate_size": 2048, "num_hidden_layers": 20,
        "num_attention_heads": 16, "num_key_value_heads": 2, "max_window_layers": 0, "num_code_groups": 32,
        "text_hidden_size": 2048, "head_dim": null,
    }));
    Ok(ModelSpec {
        head: Head::Tokens { is_tied: false, cap: None },
        roots: &["talker.model."],
        names: vec![(EMBEDDINGS, "codec_embedding"), (HEAD, "talker.codec_head")],
        ..causal(qwen3(&config)?)?
    })
}

fn predictor(talker: &Config) -> Result<ModelSpec> {
    let key = "code_predictor_config";
    let config = talker.section(key)?.ok_or_else(|| talker.invalid(key, "is missing"))?.with_defaults(json!({
        "vocab_size": 2048, "hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 5,
        "num_attention_heads": 16, "num_key_value_heads": 8,
    }));
    let mut spec = ModelSpec { roots: &["talker.code_predictor.model."], ..causal(qwen3(&config)?)? };
    for attention in spec.layers.iter_mut().filter_map(LayerSpec::attention_mut) {
        attention.store = Some(Store::Head);
    }
    Ok(spec)
}

/// Adds the other programs to the talker's graph.
fn pipeline(
    sources: &Sources<'_>,
    tensors: &Tensors<'_>,
    net: &mut Net<'_>,
    _: &mut Outline,
) -> Result<PipelineBlueprint> {
    let talker = tensors.spec;
    let scope = Scope::new(tensors.checkpoint).at("talker");
    let predictor = predictor(&talker.config)?;
    let voice = Voice::read(sources.config, &talker.config, predictor.vocab)?;
    let (codec, codebooks) = codec::build(sources, &voice, net.recipe)?;

    let first = tensors.tensor(EMBEDDINGS)?;
    let mut tables = vec![first.mapped(voice.first_codes, Some)];
    for group in 0..voice.groups - 1 {
        let name = format!("code_predictor.model.codec_embedding.{group}");
        tables.push(scope.table(&name, voice.later_codes, talker.hidden)?);
    }
    let codes = net.vocabulary(Tensor::stacked(tables));
    let programs = SpeechPrograms {
        text: project_text(talker, &scope, net, voice.text_vocab)?,
        predict: predict(&predictor, &scope.at("code_predictor"), net, codes, &voice)?,
        gather: {
            let results = [codes, net.stored_table(codebooks)].map(|table| {
                let rows = net.program.embed(table, 1.0);
                net.program.pool(rows)
            });
            net.program.finish("gather codes", &results, STEP_LOGITS)
        },
    };
    Ok(speak::pipeline(voice, programs, codec))
}

fn project_text(talker: &ModelSpec, scope: &Scope<'_>, net: &mut Net<'_>, vocab: usize) -> Result<ProgramId> {
    let width = talker.config.size("text_hidden_size")?;
    let table = net.vocabulary(scope.table("model.text_embedding", vocab, width)?);
    let mut x = net.program.embed(table, 1.0);
    x = net.program.pool(x);
    x = net.linear(
        x,
        None,
        scope.linear("text_projection.linear_fc1", width, width)?,
        Epilogue::Activate(activation(&talker.config, "hidden_act", Activation::Silu)?),
    );
    x = net.linear(x, None, scope.linear("text_projection.linear_fc2", talker.hidden, width)?, Epilogue::Store);
    Ok(net.program.finish("project text", &[x], STEP_ROWS))
}

/// Each code has a head of its own. They are run as experts, so that sequences at different codes share a step.
fn predict(
    predictor: &ModelSpec,
    scope: &Scope<'_>,
    net: &mut Net<'_>,
    codes: MatrixId,
    voice: &Voice,
) -> Result<ProgramId> {
    let routing =
        Routing { experts: voice.groups - 1, choices: 1, normalize: false, has_shared: false, grouping: None };
    let experts = Experts { routing, routes: Some(net.program.given(routing.routes_width())), own_inputs: false };
    let mut x = net.program.embed(codes, 1.0);
    let width = net.graph()[codes].cols;
    if width != predictor.hidden {
        x = net.linear(x, None, scope.linear("small_to_mtp_projection", predictor.hidden, width)?, Epilogue::Store);
    }
    let tensors = Tensors::of_model(predictor, scope.checkpoint);
    for (layer, tensors) in tensors.layers() {
        x = layer.build(&tensors, net, x)?;
    }
    let norm = tensors.norm(FINAL_NORM, net)?;
    let head = |index| scope.table(&format!("lm_head.{index}"), voice.later_codes, predictor.hidden);
    let heads = Tensor::stacked((0..routing.experts).map(head).collect::<Result<Vec<_>>>()?);
    let logits = net.expert_linear(x, Some(norm), heads.into(), Epilogue::Store, experts);
    let logits = net.program.pool(logits);
    Ok(net.program.finish("predict codes", &[logits], STEP_LOGITS))
}
