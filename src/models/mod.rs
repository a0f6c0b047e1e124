//! One file for each family of models. Each turns a config and a checkpoint into a graph.

mod bert;
mod llama;
mod rope;
mod weights;

pub use weights::MatrixSource;

use crate::error::Result;
use crate::ir::{Activation, Graph, MatrixId, ProgramBuilder, ProgramId};
use crate::load::{Checkpoint, Config, Folder};
use crate::options::{Kv, ModelOptions, Precision, Weights};

/// By `model_type`.
const FAMILIES: [(&str, Build); 2] = [("llama", llama::build), ("bert", bert::build)];

type Build = fn(&Config, &Checkpoint, Settings) -> Result<Blueprint>;

/// The rows of one step: enough to use a GPU well, and few enough to keep activations small.
const STEP_ROWS: usize = 512;

/// The rows of logits in one step.
const STEP_LOGITS: usize = 64;

/// The results of a forward program. An encoder has only the first.
pub const HIDDEN: usize = 0;
pub const LOGITS: usize = 1;

/// A model before its matrices are loaded.
pub struct Blueprint {
    pub graph: Graph,
    /// One for each of the graph's matrices.
    pub sources: Vec<MatrixSource>,
    pub outline: Outline,
}

/// What the engine needs to know of a model.
#[derive(Debug, Clone, Copy)]
pub struct Outline {
    /// It predicts tokens one by one. Otherwise it reads a whole text in one step.
    pub is_decoder: bool,
    pub vocab: usize,
    pub hidden: usize,
    pub layers: usize,
    pub positions: usize,
    pub forward: ProgramId,
    /// Gives the embedding of each token.
    pub lookup: ProgramId,
}

/// The model's options, with their defaults filled in.
#[derive(Clone, Copy)]
struct Settings {
    weights: Weights,
    kv: Kv,
    exact: bool,
}

pub fn build(folder: &Folder, config: &Config, options: &ModelOptions) -> Result<Blueprint> {
    let family: String = config.require("model_type")?;
    let Some((_, build)) = FAMILIES.iter().find(|(name, _)| *name == family) else {
        return Err(config.unsupported("model_type", &FAMILIES.map(|(name, _)| name).join(", ")));
    };
    if config.section("quantization_config")?.is_some() {
        return Err(config.unsupported("quantization_config", "float weights, which the option `weights` can quantise"));
    }
    let exact = options.precision == Some(Precision::Exact);
    let kv = options.kv.unwrap_or(if exact { Kv::F32 } else { Kv::F16 });
    build(
        config,
        &Checkpoint::open(folder)?,
        Settings { weights: options.weights.unwrap_or(Weights::Stored), kv, exact },
    )
}

fn activation(config: &Config, default: Activation) -> Result<Activation> {
    match config.get::<String>("hidden_act")?.as_deref() {
        None => Ok(default),
        Some("silu" | "swish") => Ok(Activation::Silu),
        Some("gelu") => Ok(Activation::Gelu),
        Some("gelu_new" | "gelu_pytorch_tanh") => Ok(Activation::GeluTanh),
        Some("relu") => Ok(Activation::Relu),
        Some(_) => Err(config.unsupported("hidden_act", "silu, gelu, gelu_new, gelu_pytorch_tanh, relu")),
    }
}

fn lookup_program(graph: &mut Graph, table: MatrixId) -> ProgramId {
    let mut program = ProgramBuilder::new(graph);
    let rows = program.embed(table);
    let result = program.pool(rows);
    program.finish(&[result])
}
