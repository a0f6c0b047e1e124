//! The model that guesses a command's tokens.

use clap::Args;
use inlay::options::GenerateOptions;
use inlay::{Model, Runtime};

use crate::Result;
use crate::setup::Setup;

#[derive(Args)]
pub struct Drafter {
    /// A smaller model with the same tokenizer, whose guesses make the answer come sooner. It is loaded as the other is.
    #[arg(long, value_name = "MODEL")]
    draft_model: Option<String>,
}

impl Drafter {
    pub fn load(&self, setup: &Setup, runtime: &Runtime) -> Result<Option<Model>> {
        self.draft_model.as_ref().map(|name| setup.load_beside(runtime, name)).transpose()
    }

    pub fn add_to(&self, options: GenerateOptions, setup: &Setup, runtime: &Runtime) -> Result<GenerateOptions> {
        Ok(self.load(setup, runtime)?.iter().fold(options, GenerateOptions::draft_model))
    }
}
