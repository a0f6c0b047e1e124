//! The `il` command. Results go to stdout; progress and statistics go to stderr.

mod answer;
mod at_file;
mod bench;
mod chat;
mod classify;
mod drafter;
mod embed;
mod flags;
mod hub;
mod input;
mod opening;
mod originals;
mod output;
mod parity;
mod plan;
mod pull;
mod quantize;
mod rerank;
mod run;
mod session;
mod setup;
mod sound;
mod speak;
mod texts;
mod transcribe;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use serde_json::json;

use crate::flags::{only_with, with_default};

/// The exit code when the hub can't be reached (`EX_UNAVAILABLE`), so that scripts can tell it from other failures.
const HUB_UNREACHABLE: u8 = 69;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Runs language models on any GPU or on the CPU.
#[derive(Parser)]
// With a width, one long flag would move the help of every flag to a line of its own.
#[command(name = "il", version, term_width = 0)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Prints results as JSON, for programs.
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Answers a prompt with a chat model.
    #[command(mut_arg("add_special", |flag| only_with(flag, "raw")), mut_arg("parse_special", |flag| only_with(flag, "raw")))]
    Run(run::Arguments),
    /// Chats with a model in the terminal.
    #[command(mut_arg("overflow", |flag| with_default(flag, "drop_turns")))]
    Chat(chat::Arguments),
    /// Turns texts into vectors.
    Embed(embed::Arguments),
    /// Scores documents against a query with a reranker, best first.
    Rerank(rerank::Arguments),
    /// Gives the labels of texts, best first, or the spans that a token classifier finds.
    Classify(classify::Arguments),
    /// Speaks a text into a WAV file.
    Speak(speak::Arguments),
    /// Writes the words of a sound file, as text, JSON or subtitles.
    #[command(mut_arg("channels", |flag| flag.hide(true)))]
    Transcribe(transcribe::Arguments),
    /// Writes a model as one quantised GGUF file, and prints its path.
    Quantize(quantize::Arguments),
    /// Says how much memory a model would take, without loading it.
    Plan(plan::Arguments),
    /// Checks a model against transformers, or a quantised one against its original.
    #[command(mut_arg("precision", |flag| flag.default_value_if("gold", clap::builder::ArgPredicate::IsPresent, "exact")))]
    Parity(parity::Arguments),
    /// Downloads a model from Hugging Face, and prints its folder or its GGUF file.
    Pull(pull::Arguments),
    /// Lists the GPU adapters, best first.
    Devices,
    /// Measures a model's speed.
    // Manual drive queues all the calls of a round before its step begins.
    #[command(mut_arg("drive", |flag| with_default(flag, "manual")))]
    Bench(bench::Arguments),
}

fn main() -> ExitCode {
    let Cli { command, json } = Cli::parse();
    let outcome = match command {
        Command::Run(arguments) => run::run(&arguments, json),
        Command::Chat(arguments) => chat::run(&arguments, json),
        Command::Embed(arguments) => embed::run(&arguments),
        Command::Rerank(arguments) => rerank::run(&arguments, json),
        Command::Classify(arguments) => classify::run(&arguments, json),
        Command::Speak(arguments) => speak::run(&arguments, json),
        Command::Transcribe(arguments) => transcribe::run(&arguments, json),
        Command::Quantize(arguments) => quantize::run(&arguments, json),
        Command::Plan(arguments) => plan::run(&arguments, json),
        Command::Parity(arguments) => parity::run(&arguments, json),
        Command::Pull(arguments) => pull::run(&arguments, json),
        Command::Devices => devices(json),
        Command::Bench(arguments) => bench::run(&arguments, json),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        // The reader has all that it wants.
        Err(error)
            if error.downcast_ref().is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error}");
            let is_unreachable = error.downcast_ref().is_some_and(hub::HubError::is_unreachable);
            if is_unreachable { HUB_UNREACHABLE.into() } else { ExitCode::FAILURE }
        }
    }
}

fn devices(json: bool) -> Result<()> {
    let adapters = inlay::adapters();
    let rows = adapters
        .iter()
        .enumerate()
        .map(|(index, adapter)| (index, format!("{:?}", adapter.kind).to_lowercase(), &adapter.name));
    if json {
        let rows: Vec<_> =
            rows.map(|(index, kind, name)| json!({ "index": index, "kind": kind, "name": name })).collect();
        return Ok(writeln!(io::stdout(), "{}", json!(rows))?);
    }
    for (index, kind, name) in rows {
        writeln!(io::stdout(), "{index}  {kind:10}  {name}")?;
    }
    if adapters.is_empty() {
        eprintln!("found no GPU adapter: models will run on the CPU");
    }
    Ok(())
}
