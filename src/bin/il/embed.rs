//! `il embed`: a vector for each text.

use std::io::{self, BufWriter, Write};

use clap::Args;
use inlay::options::EmbedOptions;
use serde::Serialize;

use crate::Result;
use crate::flags::Flags;
use crate::setup::{EMBEDDING_MODEL, Setup};

#[derive(Args)]
pub struct Arguments {
    /// The texts.
    #[arg(required = true)]
    texts: Vec<String>,
    /// A model's folder, or its Hugging Face id.
    #[arg(short, long, default_value = EMBEDDING_MODEL)]
    model: String,
    #[command(flatten)]
    embedding: Flags<EmbedOptions>,
    #[command(flatten)]
    setup: Setup,
}

#[derive(Serialize)]
struct Line<'a> {
    index: usize,
    /// Before truncation.
    tokens: usize,
    embedding: &'a [f32],
}

pub fn run(arguments: &Arguments, json: bool) -> Result<()> {
    let (_runtime, model) = arguments.setup.load(&arguments.model)?;
    let embeddings = model.embed(&arguments.texts, &arguments.embedding.0)?;
    let (mut stdout, limit) = (BufWriter::new(io::stdout().lock()), model.info().context);
    for (index, (embedding, &tokens)) in
        embeddings.values.chunks(embeddings.dimensions).zip(&embeddings.token_counts).enumerate()
    {
        if tokens > limit {
            eprintln!("warning: text {index} has {tokens} tokens, and was cut to the model's {limit}");
        }
        let line = match json {
            true => serde_json::to_string(&Line { index, tokens, embedding })?,
            false => embedding.iter().map(f32::to_string).collect::<Vec<_>>().join(" "),
        };
        writeln!(stdout, "{line}")?;
    }
    Ok(stdout.flush()?)
}
