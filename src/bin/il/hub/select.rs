//! Which of a repository's files a model needs, and whether a snapshot has them.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::cache::Snapshot;
use super::listing::Listing;
use super::name::stays_inside;
use super::{HubError, Result};

const CONFIG: &str = "config.json";
const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
const TOKENIZER: &str = "tokenizer.json";
const VOCABULARIES: [&str; 4] = ["vocab.json", "merges.txt", "vocab.txt", "added_tokens.json"];
const WEIGHTS: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
const MODULES: &str = "modules.json";
const SMALL_FILES: [&str; 12] = [
    CONFIG,
    "generation_config.json",
    TOKENIZER,
    TOKENIZER_CONFIG,
    "special_tokens_map.json",
    "chat_template.jinja",
    "additional_chat_templates/tool_use.jinja",
    MODULES,
    "sentence_bert_config.json",
    "sentence_roberta_config.json",
    "sentence_xlm-roberta_config.json",
    "config_sentence_transformers.json",
];

#[derive(Deserialize)]
struct Index {
    weight_map: BTreeMap<String, String>,
}

/// A stage of a sentence-transformers pipeline.
#[derive(Deserialize)]
struct Module {
    #[serde(default)]
    path: String,
    #[serde(default, rename = "type")]
    class: String,
}

/// The files to download, weights last. All are in `listing`, and none leads outside the snapshot.
///
/// `read` supplies the manifests, which are the listed files that name other files.
pub fn needed_files(listing: &Listing, read: impl Fn(&str) -> Result<Vec<u8>>) -> Result<Vec<String>> {
    let listed = |name: &String| listing.contains_key(name);

    // Each is a prefix for file names: a module's folder holds the same kinds of file as the root.
    let mut folders = BTreeSet::from([String::new()]);
    if listing.contains_key(MODULES) {
        let modules: Vec<Module> = parse(MODULES, &read(MODULES)?)?;
        for module in modules.iter().filter(|module| !matches!(module.path.as_str(), "" | ".")) {
            folders.insert(format!("{}/", inside(MODULES, module.path.trim_end_matches('/'))?));
        }
    }

    let (mut files, mut weights) = (Vec::new(), Vec::new());
    for folder in &folders {
        let path = |name: &str| format!("{folder}{name}");
        files.extend(SMALL_FILES.map(path).into_iter().filter(listed));
        if !listed(&path(TOKENIZER)) {
            files.extend(VOCABULARIES.map(path).into_iter().filter(listed));
        }
        if listed(&path(WEIGHTS)) {
            weights.push(path(WEIGHTS));
        } else if listed(&path(INDEX)) {
            files.push(path(INDEX));
            weights.extend(shards(&read(&path(INDEX))?)?.iter().map(|shard| path(shard)));
        }
    }

    if weights.is_empty() {
        return Err(HubError::NoSafetensors);
    }
    if let Some(shard) = weights.iter().find(|shard| !listed(shard)) {
        return Err(HubError::BadRepo { problem: format!("{INDEX} names {shard:?}, which does not exist") });
    }
    files.append(&mut weights);
    Ok(files)
}

/// Whether the snapshot is known to have all that the model needs. Only a stored listing can tell a file that
/// was not downloaded from one that the repository lacks.
pub fn is_complete(snapshot: &Snapshot) -> bool {
    snapshot.listing().is_some_and(|listing| {
        needed_files(&listing, |manifest| snapshot.read(manifest))
            .is_ok_and(|files| files.iter().all(|name| snapshot.holds(name, &listing[name])))
    })
}

/// The most that can be said without a listing: the snapshot has the files that every model has, and those
/// that its manifests name.
pub fn has_essentials(snapshot: &Snapshot) -> bool {
    let has = |name: &str| snapshot.folder.join(name).exists();
    let has_shards = || snapshot.read(INDEX).and_then(|index| shards(&index)).is_ok_and(|s| s.iter().all(|s| has(s)));
    let has_modules = || {
        let modules = snapshot.read(MODULES).and_then(|modules| parse::<Vec<Module>>(MODULES, &modules));
        // Normalize has no files, so its folder never exists.
        modules.is_ok_and(|modules| modules.iter().all(|m| has(&m.path) || m.class.ends_with("Normalize")))
    };
    has(CONFIG)
        && has(TOKENIZER_CONFIG)
        && (has(TOKENIZER) || has("vocab.txt") || (has("vocab.json") && has("merges.txt")))
        && (has(WEIGHTS) || has_shards())
        && (!has(MODULES) || has_modules())
}

fn shards(index: &[u8]) -> Result<BTreeSet<String>> {
    let index: Index = parse(INDEX, index)?;
    index.weight_map.values().map(|shard| inside(INDEX, shard).map(String::from)).collect()
}

fn parse<T: DeserializeOwned>(manifest: &str, content: &[u8]) -> Result<T> {
    serde_json::from_slice(content).map_err(|e| HubError::BadRepo { problem: format!("{manifest} is invalid ({e})") })
}

fn inside<'a>(manifest: &str, path: &'a str) -> Result<&'a str> {
    if stays_inside(path) {
        Ok(path)
    } else {
        Err(HubError::BadRepo { problem: format!("{manifest} names {path:?}, which is outside the model's folder") })
    }
}
