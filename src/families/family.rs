//! What a family tells the rest of the library, and finding one for a config, a GGUF file or a tokenizer.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::FAMILIES;
use crate::convert::{self, Architecture, Export, GgufFolder, Import};
use crate::error::{Result, bail, ensure};
use crate::formats::gguf::{ARCHITECTURE, Metadata, TYPE};
use crate::formats::{Checkpoint, Config, Files, Folder, LoraFile, Registry, TensorIndex, VocabularyClass, read_peft};
use crate::ir::ProgramId;
use crate::nn::{MatrixSource, ModelSpec, Net, Outline, Tensors, match_modules};
use crate::options::ModelOptions;
use crate::pipeline::PipelineBlueprint;

/// The type of a GGUF file that holds a LoRA adapter.
const ADAPTER: &str = "adapter";

pub struct Family {
    /// A GGUF file's config gets the first.
    pub model_types: &'static [&'static str],
    /// Takes the part of a config that is about the language model.
    pub describe: fn(&Config) -> Result<ModelSpec>,
    pub gguf: &'static [Architecture],
    /// For a folder that has a vocabulary but no tokenizer.json.
    pub vocabulary: Option<VocabularyClass>,
    /// Adds the other networks of a model that has several.
    pub pipeline: Option<AddPipeline>,
    /// Set if the family's models don't run alone, but draft tokens for another.
    pub assist: Option<Assist>,
    /// The template that the family's rerankers were trained on, for those whose files lack it.
    pub pair_template: Option<&'static str>,
    /// The name of the file of weights, if that is published without a config.
    pub bare_file: Option<&'static str>,
}

/// Takes the main network's tensors, and may add programs to its graph, and say so in its outline.
type AddPipeline = fn(&Sources<'_>, &Tensors<'_>, &mut Net<'_>, &mut Outline) -> Result<PipelineBlueprint>;

/// Takes an assistant's tensors, and adds its program to the graph of the model that the spec describes.
type Assist = fn(&Tensors<'_>, &ModelSpec, &mut Net<'_>, &Outline) -> Result<ProgramId>;

/// What a model is built from.
pub struct Sources<'a> {
    pub folder: &'a Folder,
    /// The whole of config.json.
    pub config: &'a Config,
    pub options: &'a ModelOptions,
    pub open: fn(&Folder, &Config) -> Result<Checkpoint>,
}

impl Family {
    pub const fn new(
        model_types: &'static [&'static str],
        describe: fn(&Config) -> Result<ModelSpec>,
        gguf: &'static [Architecture],
    ) -> Self {
        Self {
            model_types,
            describe,
            gguf,
            vocabulary: None,
            pipeline: None,
            assist: None,
            pair_template: None,
            bare_file: None,
        }
    }

    fn named(model_type: &str) -> Option<&'static Self> {
        FAMILIES.iter().find(|family| family.model_types.contains(&model_type))
    }

    /// Describes the language model of a multimodal one, which must be of one of these families. The first is the usual.
    pub fn describe_among(families: &[Self], text: &Config) -> Result<ModelSpec> {
        let model_type = text.get::<String>("model_type")?;
        let is_named = |family: &&Self| model_type.as_deref().is_none_or(|name| family.model_types.contains(&name));
        let Some(family) = families.iter().find(is_named) else {
            let known = listed(families.iter().flat_map(|family| family.model_types).copied());
            return Err(text.unsupported("model_type", &format!("{known} as the `text_config` of this model")));
        };
        (family.describe)(text)
    }

    pub fn of(config: &Config) -> Result<&'static Self> {
        let family = Self::named(&config.require::<String>("model_type")?);
        family.ok_or_else(|| config.unsupported("model_type", &model_types(|_| true)))
    }
}

fn listed(names: impl Iterator<Item = &'static str>) -> String {
    Vec::from_iter(names.collect::<BTreeSet<_>>()).join(", ")
}

pub(super) fn model_types(is_listed: fn(&&Family) -> bool) -> String {
    listed(FAMILIES.iter().filter(is_listed).flat_map(|family| family.model_types).copied())
}

/// What a model's files are opened with.
pub static REGISTRY: Registry = Registry { gguf_folder, bare_model_type, vocabulary_class };

fn bare_model_type(name: &str) -> Option<&'static str> {
    FAMILIES.iter().find(|family| family.bare_file == Some(name)).map(|family| family.model_types[0])
}

fn vocabulary_class(name: &str) -> Option<VocabularyClass> {
    let name = name.to_lowercase();
    Family::named(name.trim_end_matches("fast").trim_end_matches("tokenizer"))?.vocabulary
}

fn gguf_folder(metadata: Metadata, index: TensorIndex) -> Arc<dyn Files> {
    let import = import(&metadata);
    Arc::new(GgufFolder::new(metadata, index, import))
}

pub fn import(metadata: &Metadata) -> Result<Import> {
    match metadata.get(TYPE)? {
        None | Some("model") => {}
        Some(ADAPTER) => {
            let origin = metadata.origin();
            bail!(Unsupported, "{origin} is a LoRA adapter, not a model: load its base model, and then the adapter");
        }
        Some(_) => return Err(metadata.unsupported(TYPE, "a file of the type \"model\"")),
    }
    let name: &str = metadata.require(ARCHITECTURE)?;
    let imports = FAMILIES.iter().flat_map(|&Family { model_types, describe, gguf, .. }| {
        gguf.iter().map(move |architecture| Import { architecture, model_type: model_types[0], describe })
    });
    let found =
        imports.clone().find(|import| import.architecture.name == name && (import.architecture.recognises)(metadata));
    found.ok_or_else(|| metadata.unsupported(ARCHITECTURE, &listed(imports.map(|import| import.architecture.name))))
}

/// The adapter in a PEFT folder or a GGUF file, for the model with this whole `config` and these matrices.
pub fn read_lora(folder: &Folder, config: &Config, sources: &[MatrixSource]) -> Result<LoraFile> {
    let family = Family::of(config)?;
    let spec = (family.describe)(&config.text()?)?;
    let mut file = match folder.gguf() {
        Some((metadata, index)) => read_gguf_lora(family, &spec, metadata, index)?,
        None => read_peft(folder)?,
    };
    match_modules(&mut file, &spec, sources)?;
    Ok(file)
}

fn read_gguf_lora(family: &Family, spec: &ModelSpec, metadata: &Metadata, index: &TensorIndex) -> Result<LoraFile> {
    let origin = metadata.origin();
    ensure!(metadata.get(TYPE)? == Some(ADAPTER), InvalidArgument, "{origin} is no adapter: pass an adapter's file");
    let name: &str = metadata.require(ARCHITECTURE)?;
    let Some(architecture) = family.gguf.iter().find(|architecture| architecture.name == name) else {
        bail!(WrongModel, "{origin} adapts a `{name}` model, which this is not: load the adapter's own base");
    };
    convert::read_lora(architecture, spec, metadata, index)
}

/// A folder's model as a GGUF file.
pub fn export(folder: &Folder, config: &Config) -> Result<Export> {
    let family = Family::of(config)?;
    let spec = (family.describe)(&config.text()?)?;
    let Some(architecture) = family.gguf.iter().find(|architecture| (architecture.suits)(&spec)) else {
        let supported = format!("writing GGUF for {}", model_types(|family| !family.gguf.is_empty()));
        return Err(config.unsupported("model_type", &supported));
    };
    convert::export(architecture, &spec, folder, config)
}
