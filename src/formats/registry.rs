//! The things that reading a model's files must ask of its family, which lies above this layer.

use std::sync::Arc;

use super::gguf::Metadata;
use super::{Files, TensorIndex, VocabularyClass};

pub struct Registry {
    /// Makes the files of the Hugging Face folder that a GGUF file stands for.
    pub gguf_folder: fn(Metadata, TensorIndex) -> Arc<dyn Files>,
    /// The `model_type` of a file of weights that comes without a config, by the file's name.
    pub bare_model_type: fn(&str) -> Option<&'static str>,
    /// Takes a `tokenizer_class` or a `model_type`.
    pub vocabulary_class: fn(&str) -> Option<VocabularyClass>,
}
