//! The options of hearing.

use super::schema::{self, Handle, Key, Value, option_set};
use super::{MAX_COUNT, PRIORITIES};
use crate::error::Result;

const CHANNELS: std::ops::RangeInclusive<i64> = 1..=64;

option_set! {
    /// Options of [`Model::transcribe`](crate::Model::transcribe).
    TranscribeOptions {
        /// The language that is spoken, as a code such as en or a name such as english. With auto it is detected.
        /// Default: the one that the model's files name, or else auto.
        language: String,
        /// Names and other words to expect, as plain text. Default: none.
        prompt: String,
        /// Cuts the text into segments with their times. Default: 1 for audio beyond 30 s, or else the model's way.
        timestamps: bool,
        /// Writes English, whatever language is spoken. Default: the model's way, which is mostly 0.
        translate: bool,
        /// Gives no words where there is only silence or noise. Default: 1.
        skip_silence: bool,
        /// The most silence that the model hears after the audio. Less is quicker for a short clip, and can change
        /// the words. Default: as much as fills the model's 30 s.
        padding_ms: i64 as usize = 0..=MAX_COUNT,
        /// The most tokens for each 30 s of audio. Default: the model's limit.
        max_tokens: i64 as usize = 1..=MAX_COUNT,
        /// How many channels the samples have, interleaved. They are averaged. Default: 1.
        channels: i64 as usize = CHANNELS,
        /// Jobs with a higher one go first. Default: 0.
        priority: i64 as i32 = PRIORITIES,
    }
}

option_set! {
    /// Options of [`Model::listen`](crate::Model::listen). But for `channels` and `priority`, the keys of transcribing
    /// need a `transcriber`.
    ListenOptions with transcribing: TranscribeOptions {
        /// The [`Model`](crate::Model) that turns each utterance into a line of text. Default: none.
        transcriber: Handle as object,
        /// Speech starts when its probability reaches this, and pauses 0.15 below it. Default: 0.5.
        speech_threshold: f64 = 0.02..=1.0,
        /// Speech has stopped after a pause this long. Default: 500.
        pause_ms: i64 as usize = 0..=10_000,
    }
}
