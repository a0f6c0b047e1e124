//! The loop that transcribes, window by window, as transformers does without sampling.

use std::sync::Arc;

use super::log_mel::{HOP, LogMel};
use super::picker::Picker;
use super::window::WindowSteps;
use super::{ROW_FRAMES, Whisper, segments};
use crate::audio::HEARING_RATE;
use crate::error::{Result, ensure, error};
use crate::ir::{PAGE_TOKENS, PerStore, Store};
use crate::options::TranscribeOptions;
use crate::pipeline::{HearingRequest, Passage, Transcribing, Window};
use crate::sample::Row;
use crate::step::{StepBuilder, StepResults};
use crate::text::Tokenizer;

/// Nobody speaks if the model finds that likelier than not, and likelier by the margin than its own mean token.
const NO_SPEECH: f32 = 0.5;
const NO_SPEECH_MARGIN: f32 = 0.2;

/// No token spells more, so a longer prompt is refused without being tokenised.
const MAX_TOKEN_BYTES: usize = 64;

pub struct TranscriptionLoop {
    whisper: Arc<Whisper>,
    log_mel: LogMel,
    /// The audio's own frames, without any padding.
    frames: usize,
    /// The first frame that hasn't been heard for good.
    next_frame: usize,
    /// With the token that goes before it.
    prompt: Vec<i32>,
    language: Option<i32>,
    task: Option<i32>,
    picker: Picker,
    skips_silence: bool,
    padding_frames: usize,
    max_tokens: usize,
    window: Option<OpenWindow>,
}

struct OpenWindow {
    steps: WindowSteps,
    /// The tokens before those that are picked. It is 0 while the start token runs alone.
    given: usize,
    /// The language was detected in this window.
    has_detected: bool,
    /// The model's probability that nobody speaks.
    no_speech: f32,
    log_probability: f32,
    ending: Option<Ending>,
}

#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Eos,
    Length,
}

impl TranscriptionLoop {
    pub(super) fn new(
        whisper: Arc<Whisper>,
        prompt: &[i32],
        samples: usize,
        options: &TranscribeOptions,
    ) -> Result<Self> {
        let controls = &whisper.controls;
        let translates = options.translate.unwrap_or(controls.usually_translates);
        let task = controls.tasks[usize::from(translates)];
        ensure!(task.is_some() || !translates, InvalidArgument, "this model knows only English: leave out `translate`");
        let named = options.language.as_ref().map(|name| controls.language(name)).transpose()?;
        let has_task = controls.has_usual_task || options.translate.is_some() || named.flatten().is_some();
        let frames = samples / HOP;
        let is_long = frames > whisper.filters.window;
        let max_tokens = options.max_tokens.map(|tokens| tokens as usize).or(controls.max_tokens);
        Ok(Self {
            log_mel: LogMel::new(&whisper.filters, samples)?,
            frames,
            next_frame: 0,
            prompt: prompt.to_vec(),
            language: named.unwrap_or(controls.usual_language),
            task: task.filter(|_| has_task),
            picker: Picker::new(options.timestamps.unwrap_or(is_long || controls.usually_has_timestamps)),
            skips_silence: options.skip_silence.unwrap_or(true),
            padding_frames: options.padding_ms.map_or(usize::MAX, |ms| ms as usize / (1000 * HOP / HEARING_RATE)),
            max_tokens: max_tokens.unwrap_or(usize::MAX),
            window: None,
            whisper,
        })
    }

    /// What the decoder is given before it writes.
    fn opening(&self) -> Vec<i32> {
        let controls = &self.whisper.controls;
        let no_timestamps = (!self.picker.has_timestamps).then_some(controls.no_timestamps);
        let own = [Some(controls.start), self.language, self.task, no_timestamps];
        self.prompt.iter().copied().chain(own.into_iter().flatten()).collect()
    }

    fn must_detect(&self) -> bool {
        self.language.is_none() && !self.whisper.controls.languages.is_empty()
    }

    /// A file's thresholds are meant for transformers, which reads whether anyone speaks after the prompt.
    fn judges_after_prompt(&self) -> bool {
        self.skips_silence && self.whisper.controls.silence_thresholds.is_some() && !self.prompt.is_empty()
    }

    fn open_window(&self) -> OpenWindow {
        let frames = (self.frames - self.next_frame).saturating_add(self.padding_frames);
        let mut steps =
            WindowSteps::new(self.next_frame, frames.div_ceil(ROW_FRAMES).min(self.whisper.source_positions));
        // The start token's logits tell the language, and whether anyone speaks. A prompt before it would sway both.
        let judges_alone = self.skips_silence && !self.judges_after_prompt();
        let starts_alone = self.must_detect() || judges_alone && !self.prompt.is_empty();
        steps.wanted = if starts_alone { Some(0) } else { self.skips_silence.then_some(self.prompt.len()) };
        steps.tokens = if starts_alone { vec![self.whisper.controls.start] } else { self.opening() };
        let given = if starts_alone { 0 } else { steps.tokens.len() };
        OpenWindow {
            steps,
            given,
            has_detected: self.must_detect(),
            no_speech: 0.0,
            log_probability: 0.0,
            ending: None,
        }
    }

    fn is_silent(&self, window: &OpenWindow) -> bool {
        let picks = window.steps.tokens.len() - window.given + usize::from(window.ending == Some(Ending::Eos));
        let mean = window.log_probability / picks as f32;
        match self.whisper.controls.silence_thresholds {
            Some((no_speech, log_probability)) => window.no_speech > no_speech && mean < log_probability,
            None => window.no_speech > NO_SPEECH.max(mean.exp() + NO_SPEECH_MARGIN),
        }
    }

    fn skip_window(&mut self) -> Window {
        self.next_frame += self.whisper.filters.window;
        Window { end: self.next_frame * HOP, ..Window::default() }
    }

    fn close_window(&mut self, window: &OpenWindow) -> Window {
        if self.skips_silence && self.is_silent(window) {
            self.language.take_if(|_| window.has_detected);
            return self.skip_window();
        }
        let controls = &self.whisper.controls;
        let WindowSteps { first_frame, rows, ref tokens, .. } = window.steps;
        let cut = segments::cut(controls, &tokens[window.given..], rows);
        let sample = |row: usize| (first_frame + row * ROW_FRAMES) * HOP;
        let passages = cut.whole.into_iter().map(|(tokens, rows)| Passage {
            samples: sample(rows.start)..sample(rows.end),
            tokens: tokens.to_vec(),
            words: tokens.iter().copied().filter(|&token| token < controls.end).collect(),
        });
        self.next_frame += cut.resume_at.unwrap_or(rows) * ROW_FRAMES;
        Window {
            passages: passages.collect(),
            end: self.next_frame * HOP,
            prompt_tokens: window.given,
            is_cut: window.ending == Some(Ending::Length) && cut.resume_at.is_none(),
        }
    }

    fn take_logits(&mut self, window: &mut OpenWindow, logits: &[f32]) -> Result<()> {
        let controls = &self.whisper.controls;
        if window.steps.wanted.take().is_some() {
            let first = &logits[..self.whisper.vocab];
            window.no_speech = (first[controls.no_speech()] - Row::new(first)?.log_normalizer()).exp();
            if self.must_detect() {
                let likelihood = |token: &i32| first[*token as usize];
                let languages = controls.languages.values().copied();
                self.language = languages.max_by(|left, right| likelihood(left).total_cmp(&likelihood(right)));
            }
        }
        if window.given == 0 {
            window.steps.replace_tokens(self.opening());
            window.steps.wanted = self.judges_after_prompt().then_some(self.prompt.len());
            window.given = window.steps.tokens.len();
        } else if window.steps.pending() == 0 {
            let tokens = &mut window.steps.tokens;
            let last = &logits[logits.len() - self.whisper.vocab..];
            let (token, log_probability) = self.picker.pick(controls, last, tokens, window.given)?;
            window.log_probability += log_probability;
            if token == controls.end {
                window.ending = Some(Ending::Eos);
                return Ok(());
            }
            tokens.push(token);
            let is_full = tokens.len() >= self.whisper.positions || tokens.len() - window.given >= self.max_tokens;
            window.ending = is_full.then_some(Ending::Length);
        }
        Ok(())
    }
}

/// A prompt may take half of the decoder's positions.
pub(super) fn prompt_tokens(whisper: &Whisper, tokenizer: &Tokenizer, prompt: &str) -> Result<Vec<i32>> {
    let controls = &whisper.controls;
    ensure!(whisper.positions >= 8, BadModel, "`max_target_positions` in config.json leaves no room for any words");
    if prompt.is_empty() {
        return Ok(Vec::new());
    }
    let most = whisper.positions / 2 - 1;
    let too_long = || error!(ContextFull, "the `prompt` has more than the model's {most} tokens: shorten it");
    if prompt.len() > most * MAX_TOKEN_BYTES {
        return Err(too_long());
    }
    let previous = controls.previous.or_else(|| tokenizer.token("<|startofprev|>"));
    let previous =
        previous.ok_or_else(|| error!(Unsupported, "this model has no token for a `prompt`: leave it out"))?;
    let mut tokens = tokenizer.checked(vec![previous])?;
    // A tokenizer finds timestamps in any text, since they aren't marked as special. None is found across a cut.
    for piece in format!(" {prompt}").split_inclusive("<|") {
        tokens.extend(tokenizer.encode(piece, false)?);
    }
    if tokens.len() > most + 1 { Err(too_long()) } else { Ok(tokens) }
}

impl Transcribing for TranscriptionLoop {
    fn memory(&self) -> (u64, PerStore<usize>) {
        let rows = self.frames.saturating_add(self.padding_frames).div_ceil(ROW_FRAMES);
        let pages = PerStore::new(|store| match store {
            Store::Source => rows.min(self.whisper.source_positions).div_ceil(PAGE_TOKENS),
            Store::Full => 1,
            _ => 0,
        });
        (self.log_mel.bytes() + (self.whisper.vocab * size_of::<f32>()) as u64, pages)
    }

    fn next(&mut self, audio: &[f32]) -> Result<HearingRequest> {
        // Every window's input depends on the loudest moment of all.
        if !self.log_mel.is_whole() {
            self.log_mel.advance(&self.whisper.filters, audio);
            return Ok(HearingRequest::Again);
        }
        if let Some(window) = self.window.take_if(|window| window.ending.is_some()) {
            return Ok(HearingRequest::Heard(self.close_window(&window)));
        }
        if let Some(window) = &self.window {
            return Ok(window.steps.request(self.whisper.programs));
        }
        let frames = self.next_frame..self.frames.min(self.next_frame + self.whisper.filters.window);
        if frames.is_empty() {
            return Ok(HearingRequest::End);
        }
        if self.skips_silence && self.log_mel.is_steady(frames) {
            return Ok(HearingRequest::Heard(self.skip_window()));
        }
        self.window = Some(self.open_window());
        Ok(HearingRequest::Again)
    }

    fn schedule(&mut self, step: &mut StepBuilder<'_>) -> Result<()> {
        self.window.as_mut().expect("a window asked for the step").steps.schedule(&self.log_mel, step)
    }

    fn absorb(&mut self, results: &StepResults<'_>) -> Result<()> {
        if results.count() > 0 {
            let mut window = self.window.take().expect("a window asked for the step");
            self.take_logits(&mut window, results.rows(0)?)?;
            self.window = Some(window);
        }
        Ok(())
    }

    fn evict(&mut self) {
        self.window.iter_mut().for_each(|window| window.steps.evict());
    }

    fn language(&self) -> Option<&str> {
        let controls = &self.whisper.controls;
        if controls.languages.is_empty() { Some("en") } else { controls.code_of(self.language?) }
    }
}
