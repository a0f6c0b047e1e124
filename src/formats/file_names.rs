//! The names of the files that are read from a model's or an adapter's folder. `il` downloads and guards them by these.

#![allow(missing_docs, reason = "it is hidden from the API, and each name's value says what it is")]

use std::path::Path;

pub const CONFIG: &str = "config.json";
pub const GENERATION_CONFIG: &str = "generation_config.json";
pub const PROCESSOR_CONFIG: &str = "processor_config.json";
/// Only a model that hears reads it.
pub const PREPROCESSOR_CONFIG: &str = "preprocessor_config.json";
pub const ADAPTER_CONFIG: &str = "adapter_config.json";
pub const GPTQ_CONFIG: &str = "quantize_config.json";
/// Where AutoGPTQ and early AutoAWQ keep their settings.
pub const QUANTIZATION_CONFIGS: [&str; 2] = [GPTQ_CONFIG, "quant_config.json"];

pub const WEIGHTS: &str = "model.safetensors";
pub const WEIGHTS_INDEX: &str = "model.safetensors.index.json";

pub const TOKENIZER: &str = "tokenizer.json";
pub const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
pub const SPECIAL_TOKENS: &str = "special_tokens_map.json";
pub const ADDED_TOKENS: &str = "added_tokens.json";
pub const BPE_VOCABULARY: &str = "vocab.json";
pub const BPE_MERGES: &str = "merges.txt";
pub const WORD_PIECES: &str = "vocab.txt";

pub const TEMPLATE: &str = "chat_template.jinja";
pub const TEMPLATE_CONFIG: &str = "chat_template.json";
pub const DEFAULT_TEMPLATE: &str = "additional_chat_templates/default.jinja";
pub const TOOL_USE_TEMPLATE: &str = "additional_chat_templates/tool_use.jinja";
/// The template of a query and a document, for a model whose chat template is not that.
pub const PAIR_TEMPLATE: &str = "additional_chat_templates/rerank.jinja";

pub const MODULES: &str = "modules.json";
pub const EMBEDDER_CONFIG: &str = "config_sentence_transformers.json";
pub const TRANSFORMER_CONFIG: &str = "sentence_bert_config.json";
/// Today's name, and older ones.
pub const TRANSFORMER_CONFIGS: [&str; 3] =
    [TRANSFORMER_CONFIG, "sentence_roberta_config.json", "sentence_xlm-roberta_config.json"];

/// What stands in for a [`TOKENIZER`].
pub const VOCABULARIES: [&str; 4] = [BPE_VOCABULARY, BPE_MERGES, WORD_PIECES, ADDED_TOKENS];

/// All of a model's files but its weights, their index, the [`VOCABULARIES`] and the [`PREPROCESSOR_CONFIG`].
pub fn small_files() -> impl Iterator<Item = &'static str> {
    let configs = [CONFIG].into_iter().chain(QUANTIZATION_CONFIGS).chain([GENERATION_CONFIG]);
    let tokenizer = [TOKENIZER, TOKENIZER_CONFIG, SPECIAL_TOKENS];
    let templates = [TEMPLATE, TEMPLATE_CONFIG, PROCESSOR_CONFIG, DEFAULT_TEMPLATE, TOOL_USE_TEMPLATE, PAIR_TEMPLATE];
    let embedder = [MODULES].into_iter().chain(TRANSFORMER_CONFIGS).chain([EMBEDDER_CONFIG]);
    configs.chain(tokenizer).chain(templates).chain(embedder)
}

/// Whether a load may read a file of this name. Weights go by many names.
pub fn is_model_file(path: &Path) -> bool {
    let mut names = small_files().chain(VOCABULARIES).chain([WEIGHTS_INDEX, ADAPTER_CONFIG, PREPROCESSOR_CONFIG]);
    let has_weights = path.extension().is_some_and(|extension| extension == "safetensors" || extension == "gguf");
    has_weights || names.any(|name| path.ends_with(name))
}
