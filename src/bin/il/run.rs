//! `il run`: one prompt, and its answer as it comes.

use std::io::{self, BufRead, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use clap::Args;
use inlay::options::{GenerateOptions, TokenizeOptions};
use inlay::{Job, Model};
use serde_json::{Value, json};

use crate::drafter::Drafter;
use crate::flags::Flags;
use crate::input::Input;
use crate::opening::Opening;
use crate::session::SessionFlags;
use crate::setup::{self, CHAT_MODEL, Setup};
use crate::{Result, answer};

/// How long a pipe may stay silent when there is a prompt without it. Many programs leave their children one open.
const PIPE_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Arguments {
    /// What to say to the model. Piped text is added after it. A `-` stands for standard input.
    prompt: Vec<String>,
    /// A model's folder, a GGUF file, or a Hugging Face id.
    #[arg(short, long, default_value = CHAT_MODEL)]
    model: String,
    #[command(flatten)]
    opening: Opening,
    /// A JSON Schema that the answer must satisfy.
    #[arg(long, value_name = "FILE", conflicts_with = "json_schema")]
    schema: Option<PathBuf>,
    /// Texts to score as the answer, in place of generating one.
    #[arg(long, value_name = "TEXT", allow_negative_numbers = true)]
    choices: Option<Vec<String>>,
    /// Continues the prompt as plain text, without the chat template.
    #[arg(long, conflicts_with_all = ["system", "messages"])]
    raw: bool,
    #[command(flatten)]
    session: SessionFlags,
    #[command(flatten)]
    drafter: Drafter,
    #[command(flatten)]
    generation: Flags<GenerateOptions>,
    #[command(flatten)]
    tokenizing: Flags<TokenizeOptions>,
    #[command(flatten)]
    setup: Setup,
}

pub fn run(arguments: &Arguments, json: bool) -> Result<()> {
    let mut options = arguments.choices.iter().fold(arguments.generation.0.clone(), GenerateOptions::choices);
    answer::check_flags(&arguments.generation, json)?;
    if let Some(path) = &arguments.schema {
        let inline = path.to_str().filter(|text| text.trim_start().starts_with('{') && !path.exists());
        options = options.json_schema(inline.map_or_else(|| Input::open(path)?.json(), |text| Ok(text.into()))?);
    }
    let mut messages = arguments.opening.read()?;
    let prompt = arguments.read_prompt()?;
    if prompt.is_empty() && arguments.opening.messages.is_none() {
        return Err("there is no prompt: pass one, pipe one in, or use --messages".into());
    }
    messages.extend((!prompt.is_empty()).then(|| json!({"role": "user", "content": prompt})));

    let (runtime, model) = arguments.setup.load(&arguments.model)?;
    let options = arguments.drafter.add_to(options, &arguments.setup, &runtime)?;
    let session = arguments.session.start(&model)?;
    let started = std::time::Instant::now();
    let job = if arguments.raw {
        session.decode(&model.tokenize(&prompt, &arguments.tokenizing.0)?, &Default::default())?;
        session.generate(&options)?
    } else {
        session.chat(&Value::from(messages).to_string(), &options)?
    };
    let preparing = started.elapsed();
    answer::show(&job, json, || false)?;
    if !json && arguments.choices.is_none() {
        answer::warn_if_cut_short(&job)?;
        print_statistics(&job, &model, preparing)?;
    }
    Ok(())
}

impl Arguments {
    fn read_prompt(&self) -> Result<String> {
        let words = |words: &[String]| words.join(" ");
        let stdin_is_taken =
            [&self.opening.messages, &self.schema].into_iter().flatten().any(|path| path == Path::new("-"));
        let parts = match self.prompt.iter().position(|word| word == "-") {
            Some(_) if stdin_is_taken => return Err("standard input can be read only once: pass a file".into()),
            Some(at) => [words(&self.prompt[..at]), piped_text()?, words(&self.prompt[at + 1..])],
            None => {
                let may_be_piped = !stdin_is_taken && !io::stdin().is_terminal();
                let is_needed = self.prompt.is_empty() && self.opening.messages.is_none();
                let piped = if may_be_piped && (is_needed || pipe_speaks()?) { piped_text()? } else { String::new() };
                [words(&self.prompt), piped, String::new()]
            }
        };
        Ok(parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n"))
    }
}

/// Without the blank lines at its ends.
fn piped_text() -> Result<String> {
    let text = Input::stdin().text()?;
    let lines: Vec<_> = text.lines().skip_while(|line| line.trim().is_empty()).collect();
    let count = lines.iter().rposition(|line| !line.trim().is_empty()).map_or(0, |last| last + 1);
    Ok(lines[..count].join("\n"))
}

/// Whether standard input soon has something to read, or ends.
fn pipe_speaks() -> io::Result<bool> {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || sender.send(io::stdin().lock().fill_buf().map(drop)));
    let speaks = receiver.recv_timeout(PIPE_PATIENCE).is_ok();
    if !speaks {
        writeln!(
            io::stderr(),
            "warning: standard input is silent, and is left out: add the argument - to wait for it"
        )?;
    }
    Ok(speaks)
}

/// `preparing` is the time before the job began, in which a raw prompt is run.
fn print_statistics(job: &Job, model: &Model, preparing: Duration) -> io::Result<()> {
    let Ok(summary) = job.summary() else { return Ok(()) };
    let rate = |count: usize, time: Duration| {
        format!("{count} tokens at {:.0}/s", count as f64 / time.as_secs_f64().max(1e-6))
    };
    let prompt = rate(summary.prompt_tokens, if summary.reused_tokens > 0 { preparing } else { summary.prompt_time });
    let mut answer = rate(summary.generated_tokens, summary.generation_time);
    if summary.drafted_tokens > 0 {
        answer += &format!(", {} of {} guesses right", summary.accepted_tokens, summary.drafted_tokens);
    }
    let (reason, device) = (summary.finish_reason.name(), setup::device(model));
    writeln!(io::stderr(), "[prompt: {prompt}; answer: {answer}, ended by {reason}; on {device}]")
}
