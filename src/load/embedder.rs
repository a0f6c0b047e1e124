//! The sentence-transformers files of a folder, which say how a model's token vectors become an embedding.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{Config, Folder};
use crate::error::{Result, bail};
use crate::options::Pooling;

#[derive(Debug)]
pub struct EmbedderConfig {
    pub pooling: Pooling,
    /// Whether a prompt's tokens are pooled with the text's.
    pub pools_prompt: bool,
    pub normalize: bool,
    pub lower_case: bool,
    /// Counting special tokens.
    pub max_tokens: usize,
    pub dimensions: Option<usize>,
    pub prompts: BTreeMap<String, String>,
    pub default_prompt: Option<String>,
}

#[derive(Deserialize)]
struct Module {
    #[serde(rename = "type")]
    class: String,
    path: String,
}

impl EmbedderConfig {
    /// `positions` is the most tokens that the model can take.
    pub fn read(folder: &Folder, positions: usize) -> Result<Self> {
        let transformer = folder.config_or_empty("sentence_bert_config.json")?;
        let general = folder.config_or_empty("config_sentence_transformers.json")?;
        // Newer versions keep the limit with the tokenizer, where 1e30 stands for none.
        let max_tokens = match transformer.positive("max_seq_length")? {
            None => folder.config_or_empty("tokenizer_config.json")?.positive("model_max_length")?,
            limit => limit,
        };
        let mut config = Self {
            pooling: Pooling::Mean,
            pools_prompt: true,
            normalize: false,
            lower_case: transformer.get("do_lower_case")?.unwrap_or(false),
            max_tokens: max_tokens.map_or(positions, |limit| (limit as usize).clamp(1, positions)),
            dimensions: general.positive("truncate_dim")?.map(|dimensions| dimensions.ceil() as usize),
            prompts: general.get("prompts")?.unwrap_or_default(),
            default_prompt: general.get("default_prompt_name")?,
        };

        let modules = folder.config("modules.json")?.map(|modules| modules.read::<Vec<Module>>()).transpose()?;
        for Module { class, path } in modules.unwrap_or_default() {
            match class.strip_prefix("sentence_transformers.").and_then(|class| class.rsplit('.').next()) {
                Some("Transformer") if path.is_empty() => {}
                Some("Pooling") => {
                    let pooling = folder.required_config(&format!("{path}/config.json"))?;
                    config.pooling = read_pooling(&pooling)?;
                    config.pools_prompt = pooling.get("include_prompt")?.unwrap_or(true);
                }
                Some("Normalize") => config.normalize = true,
                _ => bail!(
                    Unsupported,
                    "modules.json in {} has the module {class} at {path:?}; inlay supports Transformer (at the top of \
                     the folder), Pooling and Normalize",
                    folder.root().display()
                ),
            }
        }
        Ok(config)
    }
}

/// Older versions save a flag for each mode, and newer ones its name.
fn read_pooling(config: &Config) -> Result<Pooling> {
    const SUPPORTED: &str = "one of mean, CLS and last-token pooling";
    let fields: BTreeMap<String, serde_json::Value> = config.read()?;
    let mut modes = fields.iter().filter_map(|(key, value)| match key.strip_prefix("pooling_mode")? {
        "" => Some((key, value.as_str().unwrap_or_default())),
        flag => (value == true).then_some((key, flag)),
    });
    match (modes.next(), modes.next()) {
        (None | Some((_, "mean" | "_mean_tokens")), None) => Ok(Pooling::Mean),
        (Some((_, "cls" | "_cls_token")), None) => Ok(Pooling::Cls),
        (Some((_, "lasttoken" | "_lasttoken")), None) => Ok(Pooling::Last),
        (_, Some((key, _))) | (Some((key, _)), None) => Err(config.unsupported(key, SUPPORTED)),
    }
}
