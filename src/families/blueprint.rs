//! From a model's files to its graph.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::REGISTRY;
use super::family::{Family, Sources, model_types};
use crate::error::{Result, ensure};
use crate::formats::file_names::CONFIG;
use crate::formats::{Blob, Checkpoint, Config, EmbedderConfig, Folder, Loan, Source, TableSource};
use crate::ir::{Graph, ProgramId, STEP_ROWS, ValueId};
use crate::nn::{MatrixSource, ModelSpec, Net, Outline, Tensors, classifier, prediction_head, programs};
use crate::options::{Kv, ModelOptions, Precision, Weights};
use crate::pipeline::PipelineBlueprint;
use crate::quant::Recipe;

/// A model before its matrices are loaded.
pub struct Blueprint {
    pub graph: Graph,
    /// One for each of the graph's matrices.
    pub sources: Vec<MatrixSource>,
    pub table: Option<TableSource>,
    pub outline: Outline,
    /// For each layer: the number of ops up to its end, and its output.
    pub layer_ends: Vec<(usize, ValueId)>,
    pub checkpoint: Checkpoint,
    /// The files' tensors that decide the model's results.
    pub tensors: BTreeMap<Arc<str>, Blob>,
    /// The ways of reading those tensors that a config decides, and that no field of an op shows.
    pub conventions: BTreeSet<String>,
    /// The model's own head, or its assistant. The error says why it has neither.
    pub prediction_head: Result<ProgramId>,
    /// The matrices that only the model's own prediction head takes.
    pub head_matrices: Range<usize>,
    pub pipeline: Option<PipelineBlueprint>,
    /// See [`Family::pair_template`].
    pub pair_template: Option<&'static str>,
}

/// `open` is called once the config is known to be of use.
pub fn build(
    folder: &Folder,
    assistant: Option<&Folder>,
    config: &Config,
    embedder: &EmbedderConfig,
    options: &ModelOptions,
    open: fn(&Folder, &Config) -> Result<Checkpoint>,
) -> Result<Blueprint> {
    let family = Family::of(config)?;
    ensure!(
        family.assist.is_none(),
        Unsupported,
        "{} only drafts tokens for another model: load that one, with this as its `assistant`",
        folder.root().display()
    );
    let spec = (family.describe)(&config.text()?)?;
    spec.check_direction()?;
    let checkpoint = open(folder, config)?;
    let model = Tensors::of_model(&spec, &checkpoint);

    let exact = options.precision == Some(Precision::Exact);
    let kv = options.kv.unwrap_or(if exact { Kv::F32 } else { Kv::F16 });
    let mut graph = Graph { has_guards: options.guards.unwrap_or(false), ..Graph::new(STEP_ROWS, kv, exact) };
    let recipe = Recipe { weights: options.weights.unwrap_or(Weights::Stored), layers: spec.layers.len() };
    let mut net = Net::new(&mut graph, recipe);
    let mut outline = programs::build(&model, &mut net, embedder)?;
    if let Some(answers) = embedder.answers {
        ensure!(
            outline.is_decoder && answers.yes.max(answers.no.unwrap_or(0)) < outline.vocab,
            BadModel,
            "the LogitScore module of {} names tokens that the model gives no logits for: do they belong together?",
            folder.root().display()
        );
    }

    // A snapshot doesn't depend on what is added from here on.
    let tensors = checkpoint.index.taken();
    let conventions = std::mem::take(&mut net.conventions).into_iter().chain(checkpoint.convention()).collect();
    outline.classifier = classifier::add(&model, &mut net, &outline)?;
    let head = model.classifier();
    ensure!(
        head.is_none_or(|head| head.labels == embedder.labels.count),
        BadModel,
        "the config.json of {} has a classifier's `architectures` or labels only within a section: put them at its top",
        folder.root().display()
    );
    // Any other head was trained for a task of its own, and not on the family's prompt.
    let may_rerank = head.is_none_or(|head| head.labels == 1 || head.gives_margin);
    let own_matrices = net.sources.len();
    let (prediction_head, head_matrices) = match assistant {
        Some(assistant) => (Ok(add_assistant(assistant, &spec, &mut net, &outline, options, open)?), 0..0),
        None => (prediction_head::add(&model, &mut net, &outline, options)?, own_matrices..net.sources.len()),
    };
    let pipeline =
        family.pipeline.map(|add| add(&Sources { folder, config, options, open }, &model, &mut net, &mut outline));
    let pipeline = pipeline.transpose()?;
    let Net { sources, table, layer_ends, .. } = net;
    Ok(Blueprint {
        graph,
        sources,
        table,
        outline,
        layer_ends,
        checkpoint,
        tensors,
        conventions,
        prediction_head,
        head_matrices,
        pipeline,
        pair_template: family.pair_template.filter(|_| may_rerank),
    })
}

fn add_assistant(
    folder: &Folder,
    target: &ModelSpec,
    net: &mut Net<'_>,
    outline: &Outline,
    options: &ModelOptions,
    open: fn(&Folder, &Config) -> Result<Checkpoint>,
) -> Result<ProgramId> {
    ensure!(options.prediction_head != Some(false), InvalidArgument, "`prediction_head` = 0 rules out an `assistant`");
    ensure!(outline.is_decoder, InvalidArgument, "only a model that generates takes an `assistant`: leave it out");
    let config = folder.required_config(CONFIG)?;
    let family = Family::of(&config)?;
    let Some(assist) = family.assist else {
        let types = model_types(|family| family.assist.is_some());
        return Err(
            config.unsupported("model_type", &format!("{types} as an `assistant`, and others as a `draft_model`"))
        );
    };
    // A window counts only if it is shorter than the context, which is the target's.
    let spec = ModelSpec { positions: target.positions, ..(family.describe)(&config.text()?)? };
    assist(&Tensors::of_model(&spec, &open(folder, &config)?), target, net, outline)
}

/// Fails as loading would, as far as the configs and the headers of the weights can tell.
pub fn check_headers(path: &Path, source: &Source) -> Result<()> {
    let loan = Loan::new(Some(&source.into()))?;
    let folder = loan.opener(path, &REGISTRY)()?;
    let config = folder.required_config(CONFIG)?;
    let family = Family::of(&config)?;
    // An assistant's program can't be built without its model.
    if family.assist.is_some() {
        return (family.describe)(&config.text()?).map(drop);
    }
    let embedder = EmbedderConfig::read(&folder, &config)?;
    build(&folder, None, &config, &embedder, &ModelOptions::default(), Checkpoint::headers).map(drop)
}
