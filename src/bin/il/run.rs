//! `il run`: one prompt, and its answer as it comes.

use std::io::{self, Write};
use std::time::Duration;

use clap::Args;
use inlay::options::{GenerateOptions, SessionOptions};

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

    let summary = job.summary()?;
    let rate = |count: usize, time: Duration| {
        format!("{count} tokens at {:.0}/s", count as f64 / time.as_secs_f64().max(1e-6))
    };
    let prompt = rate(summary.prompt_tokens, summary.prompt_time);
    let answer = rate(summary.generated_tokens, summary.generation_time);
    let (reason, device) = (summary.finish_reason.name(), setup::device(&model));
    eprintln!("[prompt: {prompt}; answer: {answer}, ended by {reason}; on {device}]");
    Ok(())
}
