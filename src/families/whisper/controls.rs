//! The control tokens and the rules of decoding, which generation_config.json has.

use std::collections::BTreeMap;

use super::languages::code_of;
use crate::error::{Result, bail};
use crate::formats::Config;

#[derive(Default)]
pub struct Controls {
    /// The tokens of text come before this one, which ends a window's words.
    pub end: i32,
    pub start: i32,
    /// Goes before a prompt.
    pub previous: Option<i32>,
    /// The token before it says that nobody speaks, and all after it are timestamps.
    pub no_timestamps: i32,
    /// By code. An English-only model has none.
    pub languages: BTreeMap<String, i32>,
    /// The tasks: transcribing, and translating.
    pub tasks: [Option<i32>; 2],
    pub usual_language: Option<i32>,
    /// Without one, transformers gives the decoder no task unless the caller names a task or a language.
    pub has_usual_task: bool,
    pub usually_translates: bool,
    pub usually_has_timestamps: bool,
    pub suppressed: Vec<i32>,
    pub suppressed_first: Vec<i32>,
    /// The latest that a window's first timestamp may be, in rows of the encoder.
    pub latest_start: Option<usize>,
    /// A timestamp is picked if they are together likelier than any other token.
    pub pools_timestamps: bool,
    pub repetition_penalty: f32,
    pub max_tokens: Option<usize>,
    /// Nobody speaks if the model says so with more than the first probability, and its words have a mean
    /// log-probability below the second.
    pub silence_thresholds: Option<(f32, f32)>,
}

impl Controls {
    pub fn read(file: &Config, model: &Config, vocab: usize) -> Result<Self> {
        let checked =
            |key: &str, token: i32| match (token as usize) < vocab {
                true => Ok(token),
                false => Err(file
                    .invalid(key, &format!("has token {token}, but the model has {vocab}: do they belong together?"))),
            };
        let token = |key: &str| file.get(key)?.map(|token| checked(key, token)).transpose();
        let outdated =
            |key: &str| file.invalid(key, "is missing: copy that file from the model that this one was tuned from");
        let required = |key: &str| token(key)?.ok_or_else(|| outdated(key));
        // transformers passes over those that the model lacks.
        let list = |key: &str| -> Result<Vec<i32>> {
            Ok(file.get::<Vec<i32>>(key)?.into_iter().flatten().filter(|&token| (token as usize) < vocab).collect())
        };
        let is_multilingual = file.get("is_multilingual")?.unwrap_or(file.has("lang_to_id"));
        let named = |key: &str| -> Result<BTreeMap<String, i32>> {
            if !is_multilingual {
                return Ok(BTreeMap::new());
            }
            let tokens: BTreeMap<String, i32> = file.get(key)?.ok_or_else(|| outdated(key))?;
            tokens.into_iter().map(|(name, token)| Ok((code_of(&name), checked(key, token)?))).collect()
        };
        let tasks = named("task_to_id")?;
        let mut controls = Self {
            end: match file.get::<[i32; 1]>("eos_token_id") {
                Ok(Some([only])) => checked("eos_token_id", only)?,
                _ => required("eos_token_id")?,
            },
            start: required("decoder_start_token_id")?,
            previous: token("prev_sot_token_id")?,
            no_timestamps: required("no_timestamps_token_id")?,
            languages: named("lang_to_id")?,
            tasks: ["transcribe", "translate"].map(|task| tasks.get(task).copied()),
            usual_language: None,
            has_usual_task: false,
            usually_translates: false,
            usually_has_timestamps: file.flag("return_timestamps")?,
            suppressed: list("suppress_tokens")?,
            suppressed_first: list("begin_suppress_tokens")?,
            latest_start: file.get("max_initial_timestamp_index")?,
            pools_timestamps: file.get("_detect_timestamp_from_logprob")?.unwrap_or(true),
            repetition_penalty: file.positive("repetition_penalty")?.unwrap_or(1.0),
            max_tokens: file.get(file.spelling(&["max_new_tokens", "max_length"]))?,
            silence_thresholds: file.get("no_speech_threshold")?.zip(file.get("logprob_threshold")?),
        };
        if controls.no_timestamps <= controls.end {
            return Err(file.invalid("no_timestamps_token_id", "must come after `eos_token_id`"));
        }
        if is_multilingual {
            controls.read_usual_task(file, model)?;
        }
        Ok(controls)
    }

    /// Newer files name the language and the task. Older ones force their tokens.
    fn read_usual_task(&mut self, file: &Config, model: &Config) -> Result<()> {
        if file.has("language") || file.has("task") {
            let language = file.get::<String>("language")?.map(|name| self.language(&name)).transpose();
            self.usual_language = language.map_err(|_| file.invalid("language", "is not in `lang_to_id`"))?.flatten();
            self.has_usual_task = true;
            self.usually_translates = file.get::<String>("task")?.is_some_and(|task| task == "translate");
            return Ok(());
        }
        let key = "forced_decoder_ids";
        let forced: Option<Vec<(usize, Option<i32>)>> = if file.has(key) { file } else { model }.get(key)?;
        for token in forced.into_iter().flatten().filter_map(|(_, token)| token) {
            match token {
                _ if self.code_of(token).is_some() => self.usual_language = Some(token),
                _ if self.tasks.contains(&Some(token)) => {
                    self.has_usual_task = true;
                    self.usually_translates = self.tasks[1] == Some(token);
                }
                _ if token == self.no_timestamps => {}
                _ => return Err(file.unsupported(key, "forcing only a language, a task and no timestamps")),
            }
        }
        Ok(())
    }

    /// The token of a language. `None` if it is to be detected, or if the model knows only that one.
    pub fn language(&self, name: &str) -> Result<Option<i32>> {
        let code = code_of(name);
        if let Some(&token) = self.languages.get(&code) {
            return Ok(Some(token));
        }
        if code == "auto" || code == "en" && self.languages.is_empty() {
            return Ok(None);
        }
        let known = Vec::from_iter(self.languages.keys().map(String::as_str)).join(", ");
        let known = if known.is_empty() { "en" } else { &known };
        bail!(InvalidArgument, "the model doesn't know the `language` {name:?}: choose auto, or one of {known}")
    }

    pub fn code_of(&self, language: i32) -> Option<&str> {
        self.languages.iter().find(|&(_, &token)| token == language).map(|(code, _)| code.as_str())
    }

    pub fn no_speech(&self) -> usize {
        self.no_timestamps as usize - 1
    }

    /// The row of the encoder that a token stands for, if it is a timestamp.
    pub fn time_of(&self, token: i32) -> Option<usize> {
        (token > self.no_timestamps).then(|| (token - self.no_timestamps - 1) as usize)
    }
}
