//! `il run`: one prompt, and its answer as it comes.

use std::io::{self, Write};

use clap::Args;
use inlay::options::{GenerateOptions, SessionOptions};
use serde::Deserialize;

use crate::Result;
use crate::flags::Flags;
use crate::setup::{self, CHAT_MODEL, Setup};

#[derive(Args)]
pub struct Arguments {
    /// What to say to the model.
    prompt: String,
    /// A model's folder, or its Hugging Face id.
    #[arg(short, long, default_value = CHAT_MODEL)]
    model: String,
    #[command(flatten)]
    session: Flags<SessionOptions>,
    #[command(flatten)]
    generation: Flags<GenerateOptions>,
    #[command(flatten)]
    setup: Setup,
}

#[derive(Deserialize)]
struct Summary {
    tokens: Vec<inlay::Token>,
    finish_reason: String,
    prompt_tokens: usize,
    prompt_ms: f64,
    generation_ms: f64,
}

pub fn run(arguments: &Arguments, json: bool) -> Result<()> {
    let (_runtime, model) = arguments.setup.load(&arguments.model)?;
    let job = model.session(&arguments.session.0)?.say("user", &arguments.prompt, &arguments.generation.0)?;
    let mut stdout = io::stdout().lock();
    if json {
        job.wait(None)?;
        return Ok(writeln!(stdout, "{}", job.result()?)?);
    }
    let mut done = false;
    while !done {
        done = job.wait_for_output(None)?;
        write!(stdout, "{}{}", job.read_text(), if done { "\n" } else { "" })?;
        stdout.flush()?;
    }

    let Summary { tokens, finish_reason, prompt_tokens, prompt_ms, generation_ms } =
        serde_json::from_str(&job.result()?)?;
    let rate = |count: usize, ms: f64| format!("{count} tokens at {:.0}/s", 1e3 * count as f64 / ms.max(1e-3));
    let (prompt, answer) = (rate(prompt_tokens, prompt_ms), rate(tokens.len(), generation_ms));
    eprintln!("[prompt: {prompt}; answer: {answer}, ended by {finish_reason}; on {}]", setup::device(&model));
    Ok(())
}
