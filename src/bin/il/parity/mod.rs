//! `il parity`: a model against what transformers made of a prompt, or against its original on a text.

mod gold;
mod tally;
mod text;
mod windows;

use std::path::PathBuf;

use clap::{ArgGroup, Args, value_parser};

use crate::Result;
use crate::setup::Setup;

#[derive(Args)]
#[command(group(ArgGroup::new("against").args(["gold", "text"]).required(true)))]
pub struct Arguments {
    /// A model's folder or file, or its Hugging Face id.
    #[arg(short, long)]
    model: String,
    /// The gold.json to compare with. It makes exact the default precision.
    #[arg(long, value_name = "FILE")]
    gold: Option<PathBuf>,
    /// The text on which to compare the model with its original; - is standard input.
    #[arg(long, value_name = "FILE")]
    text: Option<PathBuf>,
    /// The original, which runs on the same device with stored weights and exact precision. Default: the model itself.
    #[arg(long, value_name = "MODEL", conflicts_with = "gold")]
    original: Option<String>,
    /// Cuts the text into windows of this many tokens, or of the context if that is less.
    #[arg(long, value_name = "N", default_value_t = 512, value_parser = value_parser!(u32).range(2..), conflicts_with = "gold")]
    window: u32,
    /// Reads only this many tokens of the text. Default: all.
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(2..), conflicts_with = "gold")]
    max_tokens: Option<u64>,
    #[command(flatten)]
    setup: Setup,
}

pub fn run(arguments: &Arguments, json: bool) -> Result<()> {
    match (&arguments.gold, &arguments.text) {
        (Some(gold), _) => gold::run(arguments, gold, json),
        (None, text) => text::run(arguments, text.as_ref().expect("the group requires one"), json),
    }
}
