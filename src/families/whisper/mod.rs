//! Whisper: an encoder that hears a window of audio at once, and a decoder that writes its words.
//!
//! Both are programs of one graph. The encoder ends by writing each decoder layer's keys and values to
//! [`Store::Source`](crate::ir::Store::Source), so they are made once for each window, and never leave the device.

mod controls;
mod languages;
mod log_mel;
mod network;
mod picker;
mod run;
mod segments;
mod window;

use std::sync::Arc;

use controls::Controls;
use log_mel::Filters;
use network::Programs;
use run::TranscriptionLoop;
use serde_json::json;

use super::Family;
use super::family::Sources;
use crate::error::Result;
use crate::formats::file_names::GENERATION_CONFIG;
use crate::formats::{Config, Folder, GenerationConfig};
use crate::ir::Activation;
use crate::nn::{AttentionSpec, Head, LayerSpec, MlpSpec, ModelSpec, Net, Outline, Tensors, activation};
use crate::options::TranscribeOptions;
use crate::pipeline::{Pipeline, PipelineBlueprint, Transcriber, Transcribing};
use crate::text::Tokenizer;

pub const WHISPER: Family = Family { pipeline: Some(pipeline), ..Family::new(&["whisper"], describe, &[]) };

/// The frames of the log-mel that make one row of the encoder.
const ROW_FRAMES: usize = 2;

struct Whisper {
    programs: Programs,
    filters: Filters,
    controls: Controls,
    vocab: usize,
    /// The most rows of the encoder, and of the decoder.
    source_positions: usize,
    positions: usize,
}

/// A decoder's layer can't run without audio, so the spec has only the embeddings. [`network`] writes the layers.
fn describe(config: &Config) -> Result<ModelSpec> {
    let config = &config.with_defaults(json!({
        "vocab_size": 51_865, "num_mel_bins": 80, "d_model": 384, "encoder_layers": 4, "encoder_attention_heads": 6,
        "encoder_ffn_dim": 1536, "decoder_layers": 4, "decoder_attention_heads": 6, "decoder_ffn_dim": 1536,
        "max_source_positions": 1500, "max_target_positions": 448, "tie_word_embeddings": true,
    }));
    let spec = ModelSpec::new(
        config,
        config.size("d_model")?,
        config.count("max_target_positions")?,
        layer(config, "decoder")?.into(),
        0,
    )?;
    Ok(ModelSpec {
        has_final_norm: false,
        head: Head::None,
        classifier: None,
        roots: &["model.decoder.", "decoder."],
        ..spec
    })
}

/// The sizes of a layer.
struct Layer {
    attention: AttentionSpec,
    mlp: MlpSpec,
}

/// `side` is "encoder" or "decoder".
fn layer(config: &Config, side: &str) -> Result<Layer> {
    let activation = activation(config, "activation_function", Activation::Gelu)?;
    Ok(Layer {
        attention: AttentionSpec::multi_head(config, "d_model", &format!("{side}_attention_heads"))?,
        mlp: MlpSpec::ungated(config.size(&format!("{side}_ffn_dim"))?, activation),
    })
}

impl From<Layer> for LayerSpec {
    fn from(layer: Layer) -> Self {
        Self::new(layer.attention, layer.mlp)
    }
}

fn pipeline(
    sources: &Sources<'_>,
    tensors: &Tensors<'_>,
    net: &mut Net<'_>,
    outline: &mut Outline,
) -> Result<PipelineBlueprint> {
    let spec = tensors.spec;
    let source_positions = spec.config.count("max_source_positions")?;
    outline.layers = spec.config.count("decoder_layers")?;
    let whisper = Whisper {
        filters: Filters::read(sources.folder, spec.config.count("num_mel_bins")?, source_positions * ROW_FRAMES)?,
        programs: network::build(tensors, net, outline.embeddings)?,
        controls: Controls::default(),
        vocab: spec.vocab,
        source_positions,
        positions: spec.positions,
    };
    Ok(PipelineBlueprint { components: Vec::new(), pipeline: Box::new(whisper) })
}

impl Pipeline for Whisper {
    fn read_generation(&mut self, folder: &Folder, config: &Config) -> Result<GenerationConfig> {
        let file = folder.required_config(GENERATION_CONFIG)?;
        self.controls = Controls::read(&file, config, self.vocab)?;
        let mut generation = GenerationConfig::of(file.clone(), config)?;
        let unapplied = "condition_on_prev_tokens";
        generation.not_applied.extend(file.flag(unapplied)?.then_some(unapplied));
        Ok(generation)
    }

    fn text_vocab(&self) -> usize {
        self.vocab
    }

    fn refusal_of_text(&self) -> &'static str {
        "this model takes audio, not text: have it transcribe"
    }

    fn transcriber(self: Arc<Self>) -> Option<Arc<dyn Transcriber>> {
        Some(self)
    }
}

impl Transcriber for Whisper {
    fn prompt(&self, tokenizer: &Tokenizer, text: &str) -> Result<Vec<i32>> {
        run::prompt_tokens(self, tokenizer, text.trim())
    }

    fn transcribe(
        self: Arc<Self>,
        prompt: &[i32],
        samples: usize,
        options: &TranscribeOptions,
    ) -> Result<Box<dyn Transcribing>> {
        Ok(Box::new(TranscriptionLoop::new(self, prompt, samples, options)?))
    }
}
