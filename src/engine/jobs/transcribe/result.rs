//! What a transcription leaves.

use serde_json::json;

use crate::engine::jobs::summary::{Summary, milliseconds};
use crate::engine::scheduler::JobResult;
use crate::error::Result;

/// The words of some audio.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Transcription {
    /// All of the words. It is empty for silence and noise.
    pub text: String,
    /// The code of the language that was given or detected, such as "en".
    pub language: Option<String>,
    /// The text in parts. Without `timestamps`, a part is all that was said in up to 30 s.
    pub segments: Vec<TimedText>,
    /// The length of the audio, in seconds.
    pub duration: f64,
}

/// A part of a [`Transcription`].
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct TimedText {
    /// When it begins, in seconds from the audio's start.
    pub start: f64,
    /// When it ends.
    pub end: f64,
    /// Its words, with no space at either end.
    pub text: String,
}

/// The result of [`Transcribe`](super::Transcribe).
pub struct Transcribed {
    pub transcription: Transcription,
    pub summary: Summary,
}

impl JobResult for Transcribed {
    fn to_json(&self) -> Result<String> {
        let Transcription { text, language, segments, duration } = &self.transcription;
        let segments =
            segments.iter().map(|TimedText { start, end, text }| json!({"start": start, "end": end, "text": text}));
        let json = json!({
            "finish_reason": self.summary.finish_reason.name(),
            "text": text,
            "language": language,
            "segments": Vec::from_iter(segments),
            "duration": duration,
            "prompt_tokens": self.summary.prompt_tokens,
            "generated_tokens": self.summary.generated_tokens,
            "prompt_ms": milliseconds(self.summary.prompt_time),
            "generation_ms": milliseconds(self.summary.generation_time),
        });
        Ok(json.to_string())
    }
}
