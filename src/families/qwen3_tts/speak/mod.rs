//! Turning text into audio, a frame at a time.

mod picker;
mod predictor;
mod prompt;
mod run;
mod vocoder;

use std::sync::Arc;

use run::SpeechLoop;
use serde_json::json;

use super::{Codec, SpeechPrograms, Voice};
use crate::error::Result;
use crate::formats::file_names::GENERATION_CONFIG;
use crate::formats::{Config, Folder, GenerationConfig};
use crate::ir::ProgramId;
use crate::options::SpeakOptions;
use crate::pipeline::{ComponentBlueprint, MAIN, ModelView, Pipeline, PipelineBlueprint, Run, Speaks};

/// The codec's index among the model's components.
const CODEC: usize = MAIN + 1;

struct Speech {
    voice: Voice,
    programs: SpeechPrograms,
    /// How a frame's later codes are sampled.
    predictor: GenerationConfig,
    codec_program: ProgramId,
    sample_rate: usize,
}

pub fn pipeline(voice: Voice, programs: SpeechPrograms, codec: Codec) -> PipelineBlueprint {
    let Codec { graph, sources, program, sample_rate } = codec;
    let speech =
        Speech { voice, programs, predictor: GenerationConfig::default(), codec_program: program, sample_rate };
    PipelineBlueprint {
        components: vec![ComponentBlueprint { name: "codec", graph, sources }],
        pipeline: Box::new(speech),
    }
}

impl Pipeline for Speech {
    fn read_generation(&mut self, folder: &Folder, config: &Config) -> Result<GenerationConfig> {
        let file = folder.config_or_empty(GENERATION_CONFIG)?.with_defaults(json!({
            "do_sample": true, "temperature": 0.9, "top_k": 50, "repetition_penalty": 1.05, "max_new_tokens": 2048,
            "subtalker_dosample": true, "subtalker_temperature": 0.9, "subtalker_top_k": 50,
        }));
        self.predictor = GenerationConfig::of_prefixed(&file, "subtalker_")?;
        self.predictor.greedy = !file.flag("subtalker_dosample")?;
        let mut talker = GenerationConfig::of(file, config)?;
        talker.eos.extend(config.text()?.get::<i32>("codec_eos_token_id")?);
        Ok(talker)
    }

    fn text_vocab(&self) -> usize {
        self.voice.text_vocab
    }

    fn refusal_of_text(&self) -> &'static str {
        "this model's tokens are codes of audio, not text: have it speak"
    }

    fn sample_rate(&self) -> usize {
        self.sample_rate
    }

    fn speaker(self: Arc<Self>) -> Option<Arc<dyn Speaks>> {
        Some(self)
    }
}

impl Speaks for Speech {
    fn speak(self: Arc<Self>, model: &ModelView<'_>, text: &str, options: &SpeakOptions) -> Result<Box<dyn Run>> {
        Ok(Box::new(SpeechLoop::new(self, model, text, options)?))
    }
}
