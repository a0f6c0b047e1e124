//! A model between the reading of its headers and the end of its load.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use super::constraints::Constraints;
use super::spare_rows::SpareRows;
use super::text::TextFiles;
use super::{LoadedModel, LoadedPipeline, ModelInfo, Tables};
use crate::engine::errands::DeferredDrop;
use crate::engine::memory::Component;
use crate::engine::runtime::RuntimeCore;
use crate::error::{Error, Result, Status, error};
use crate::families;
use crate::formats::file_names::CONFIG;
use crate::formats::{Checkpoint, Config, EmbedderConfig, Fingerprinter, Folder, GenerationConfig, TableSource};
use crate::ir::{MatrixId, ProgramId};
use crate::nn::{MatrixSource, Outline, Subject};
use crate::options::ModelOptions;
use crate::pipeline::{MAIN, Pipeline};
use crate::text::Tokenizer;

/// A model whose components have room on their devices. It lacks their matrices, its fingerprint and its text files.
pub struct PlacedModel {
    pub runtime: Arc<RuntimeCore>,
    pub components: Vec<Arc<Component>>,
    pub info: ModelInfo,
    pub outline: Outline,
    prediction_head: Result<ProgramId>,
    /// The main component's matrices that only the prediction head takes.
    head_matrices: Range<usize>,
    conventions: BTreeSet<String>,
    config: Config,
    embedder: EmbedderConfig,
    generation: GenerationConfig,
    sources: DeferredDrop<Vec<MatrixSource>>,
    pipeline: Option<Box<dyn Pipeline>>,
    pair_template: Option<&'static str>,
}

/// What a [`PlacedModel`] has yet to read from its files.
pub struct Unread {
    /// For each component, the source of each matrix.
    pub sources: Vec<Vec<MatrixSource>>,
    /// Of the main component.
    pub table: Option<TableSource>,
    pub fingerprinter: Fingerprinter,
}

impl PlacedModel {
    /// Reads the configs and the headers, has the family build its graphs, and puts those on a device.
    pub fn open(
        runtime: Arc<RuntimeCore>,
        folder: &Folder,
        assistant: Option<&Folder>,
        options: &ModelOptions,
    ) -> Result<(Self, Unread)> {
        let config = folder.required_config(CONFIG)?;
        let mut embedder = EmbedderConfig::read(folder, &config)?;
        let mut blueprint = families::build(folder, assistant, &config, &embedder, options, Checkpoint::open)?;
        // The Dense modules' folders would keep the model's files open.
        embedder.dense.clear();
        let architecture = config.require::<String>("model_type")?;
        let (mut pipeline, others) = blueprint.pipeline.map(|parts| (parts.pipeline, parts.components)).unzip();
        let generation = match &mut pipeline {
            Some(pipeline) => pipeline.read_generation(folder, &config)?,
            None => GenerationConfig::read(folder, &config)?,
        };
        if let Some(table) = &blueprint.table {
            table.sample(&mut blueprint.tensors)?;
        }
        // Only sessions have snapshots.
        let outline = blueprint.outline;
        let fingerprinter =
            if outline.is_decoder { Fingerprinter::new(blueprint.tensors) } else { Fingerprinter::default() };

        let name = folder.root().display().to_string();
        let mut components = vec![runtime.place(blueprint.graph, &name)?];
        for warning in blueprint.checkpoint.index.warnings() {
            runtime.log(&format!("warning: {name} {warning}"));
        }
        for key in &generation.not_applied {
            runtime.log(&format!("warning: `{key}` in the generation_config.json of {name} is not applied"));
        }
        let without_files = |source: &MatrixSource| MatrixSource { tensor: source.tensor.outline(), ..source.clone() };
        let kept_sources = blueprint.sources.iter().map(without_files).collect();
        let mut sources = vec![blueprint.sources];
        for other in others.into_iter().flatten() {
            components.push(runtime.place(other.graph, &format!("the {} of {name}", other.name))?);
            sources.push(other.sources);
        }

        let model = Self {
            info: describe(architecture, &outline, &embedder, &components, pipeline.as_deref()),
            sources: DeferredDrop::new(kept_sources, runtime.errands()),
            runtime,
            components,
            outline,
            prediction_head: blueprint.prediction_head,
            head_matrices: blueprint.head_matrices,
            conventions: blueprint.conventions,
            config,
            embedder,
            generation,
            pipeline,
            pair_template: blueprint.pair_template,
        };
        Ok((model, Unread { sources, table: blueprint.table, fingerprinter }))
    }

    /// Call when a matrix could not be copied. Fails unless the model can do without: it can, if its prediction head is
    /// damaged.
    pub fn do_without(&mut self, component: usize, matrix: MatrixId, cause: Error) -> Result<()> {
        let is_of_head = component == MAIN && self.head_matrices.contains(&matrix.index());
        if cause.status() != Status::BadModel || !is_of_head {
            return Err(cause);
        }
        self.prediction_head = Err(cause);
        Ok(())
    }

    /// Call once every matrix has been copied.
    pub fn finish(mut self, fingerprint: u64, text: TextFiles) -> LoadedModel {
        let TextFiles { tokenizer, template, pair_templates, closing } = text;
        let (tokenizer, template, pipeline) = match self.pipeline {
            Some(pipeline) => {
                let not_text = error!(Unsupported, "{}", pipeline.refusal_of_text());
                let tokenizer = tokenizer.map(|tokenizer| tokenizer.limited_to(pipeline.text_vocab()));
                (Err(not_text.clone()), Err(not_text), Some(LoadedPipeline { pipeline: pipeline.into(), tokenizer }))
            }
            None => {
                let eos = &mut self.generation.eos;
                eos.extend(tokenizer.as_ref().ok().and_then(Tokenizer::eos));
                // A fine-tune of a base model often names only the base's end of text.
                if !closing.iter().any(|token| eos.contains(token)) {
                    eos.extend(closing.last());
                }
                (tokenizer.map(|tokenizer| tokenizer.limited_to(self.outline.vocab)), template, None)
            }
        };
        let tables = Tables {
            pair_templates: pair_templates.or_family(self.pair_template, tokenizer.as_ref().ok()),
            tokenizer,
            template,
            sources: self.sources.into_inner(),
            constraints: Constraints::default(),
            spare_rows: SpareRows::new(self.outline.vocab),
            pipeline,
        };
        LoadedModel {
            tables: DeferredDrop::new(tables, self.runtime.errands()),
            runtime: self.runtime,
            components: self.components,
            info: self.info,
            outline: self.outline,
            prediction_head: self.prediction_head,
            fingerprint,
            conventions: self.conventions,
            config: self.config,
            embedder: self.embedder,
            generation: self.generation,
            prefixes: Arc::default(),
        }
    }
}

fn describe(
    architecture: String,
    outline: &Outline,
    embedder: &EmbedderConfig,
    components: &[Arc<Component>],
    pipeline: Option<&dyn Pipeline>,
) -> ModelInfo {
    let main = &components[MAIN];
    let head = outline.classifier.filter(|classifier| classifier.subject != Subject::Token);
    ModelInfo {
        architecture,
        is_decoder: outline.is_decoder,
        vocab_size: outline.vocab,
        hidden_size: outline.hidden,
        layers: outline.layers,
        context: if outline.is_decoder { outline.positions } else { outline.max_text },
        max_text_tokens: outline.max_text,
        labels: if embedder.answers.is_some() { 1 } else { head.map_or(0, |head| main.result_width(head.program)) },
        sample_rate: pipeline.map_or(0, Pipeline::sample_rate),
        weight_bytes: components.iter().map(|component| component.weight_bytes()).sum(),
        backend: main.backend,
        device: main.device.name(),
    }
}
