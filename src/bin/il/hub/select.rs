//! Which of a repository's files a model needs, and whether a snapshot has them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use inlay::file_names::{
    BPE_MERGES, BPE_VOCABULARY, CONFIG, GPTQ_CONFIG, MODULES, PREPROCESSOR_CONFIG, TOKENIZER, TOKENIZER_CONFIG,
    VOCABULARIES, WEIGHTS, WEIGHTS_INDEX, WORD_PIECES, small_files,
};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::cache::Snapshot;
use super::listing::Listing;
use super::name::stays_inside;
use super::{HubError, Result, gguf};

/// A speech model keeps its codec there.
const CODEC_FOLDER: &str = "speech_tokenizer/";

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

/// The files to download, weights last. All are in the listing, and none leads outside the snapshot.
pub struct Selection {
    pub files: Vec<String>,
    pub is_gguf: bool,
}

impl Selection {
    /// `read` supplies the manifests, which are the listed files that name other files.
    pub fn new(listing: &Listing, tag: Option<&str>, read: impl Fn(&str) -> Result<Vec<u8>>) -> Result<Self> {
        let is_gguf = means_gguf(listing, tag);
        let files = if is_gguf { gguf::choose(listing.keys(), tag)? } else { folder_files(listing, read)? };
        Ok(Self { files, is_gguf })
    }

    /// What to load: the folder, or the first part of a GGUF model.
    pub fn path(&self, folder: &Path) -> PathBuf {
        if self.is_gguf { folder.join(&self.files[0]) } else { folder.into() }
    }

    pub fn is_held(&self, snapshot: &Snapshot, listing: &Listing) -> bool {
        self.files.iter().all(|name| snapshot.holds(name, &listing[name]))
    }
}

/// A repository with both kinds of weights gives its safetensors, unless there is a tag.
pub fn means_gguf(listing: &Listing, tag: Option<&str>) -> bool {
    tag.is_some()
        || (!listing.contains_key(WEIGHTS) && !listing.contains_key(WEIGHTS_INDEX) && gguf::has_models(listing.keys()))
}

fn hears(config: &[u8]) -> bool {
    serde_json::from_slice::<serde_json::Value>(config).is_ok_and(|config| config.get("num_mel_bins").is_some())
}

fn folder_files(listing: &Listing, read: impl Fn(&str) -> Result<Vec<u8>>) -> Result<Vec<String>> {
    let listed = |name: &String| listing.contains_key(name);

    // Each is a prefix for file names: a module's folder holds the same kinds of file as the root.
    let mut folders = BTreeSet::from([String::new(), CODEC_FOLDER.into()]);
    if listing.contains_key(MODULES) {
        let modules: Vec<Module> = parse(MODULES, &read(MODULES)?)?;
        for module in modules.iter().filter(|module| !matches!(module.path.as_str(), "" | ".")) {
            folders.insert(format!("{}/", inside(MODULES, module.path.trim_end_matches('/'))?));
        }
    }

    let mut files = Vec::new();
    if [CONFIG, PREPROCESSOR_CONFIG].iter().all(|&name| listing.contains_key(name)) && hears(&read(CONFIG)?) {
        files.push(PREPROCESSOR_CONFIG.into());
    }
    let mut weights = Vec::new();
    for folder in &folders {
        let path = |name: &str| format!("{folder}{name}");
        files.extend(small_files().map(path).filter(listed));
        if !listed(&path(TOKENIZER)) {
            files.extend(VOCABULARIES.map(path).into_iter().filter(listed));
        }
        if listed(&path(WEIGHTS)) {
            weights.push(path(WEIGHTS));
        } else if listed(&path(WEIGHTS_INDEX)) {
            files.push(path(WEIGHTS_INDEX));
            weights.extend(shards(&read(&path(WEIGHTS_INDEX))?)?.iter().map(|shard| path(shard)));
        } else if folder.is_empty() && listing.contains_key(GPTQ_CONFIG) {
            // AutoGPTQ names its one file after its settings.
            let named: Vec<_> =
                listing.keys().filter(|name| name.ends_with(".safetensors") && !name.contains('/')).collect();
            if let [name] = named[..] {
                weights.push(inside("the listing", name)?.to_owned());
            }
        }
    }

    if weights.is_empty() {
        return Err(HubError::NoWeights);
    }
    if let Some(shard) = weights.iter().find(|shard| !listed(shard)) {
        return Err(HubError::BadRepo { problem: format!("{WEIGHTS_INDEX} names {shard:?}, which does not exist") });
    }
    files.append(&mut weights);
    Ok(files)
}

/// The model's path, if the snapshot is known to have all that it needs. Only a stored listing can tell a file that
/// was not downloaded from one that the repository lacks.
pub fn complete(snapshot: &Snapshot, tag: Option<&str>) -> Option<PathBuf> {
    let listing = snapshot.listing()?;
    let selection = Selection::new(&listing, tag, |manifest| snapshot.read(manifest)).ok()?;
    selection.is_held(snapshot, &listing).then(|| selection.path(&snapshot.folder))
}

/// The path of a model in a snapshot that has no listing, if it looks whole.
pub fn unlisted(snapshot: &Snapshot, tag: Option<&str>) -> Option<PathBuf> {
    if tag.is_none() && has_essentials(snapshot) {
        return Some(snapshot.folder.clone());
    }
    Some(snapshot.folder.join(&gguf::choose(snapshot.files().iter(), tag).ok()?[0]))
}

/// The most that can be said without a listing: the snapshot has the files that every model has, and those
/// that its manifests name.
fn has_essentials(snapshot: &Snapshot) -> bool {
    let has = |name: &str| snapshot.folder.join(name).exists();
    let has_shards =
        || snapshot.read(WEIGHTS_INDEX).and_then(|index| shards(&index)).is_ok_and(|s| s.iter().all(|s| has(s)));
    let has_modules = || {
        let modules = snapshot.read(MODULES).and_then(|modules| parse::<Vec<Module>>(MODULES, &modules));
        // Normalize has no files, so its folder never exists.
        modules.is_ok_and(|modules| modules.iter().all(|m| has(&m.path) || m.class.ends_with("Normalize")))
    };
    has(CONFIG)
        && has(TOKENIZER_CONFIG)
        && (has(TOKENIZER) || has(WORD_PIECES) || (has(BPE_VOCABULARY) && has(BPE_MERGES)))
        && (has(WEIGHTS) || has_shards())
        && (!has(MODULES) || has_modules())
}

fn shards(index: &[u8]) -> Result<BTreeSet<String>> {
    let index: Index = parse(WEIGHTS_INDEX, index)?;
    index.weight_map.values().map(|shard| inside(WEIGHTS_INDEX, shard).map(String::from)).collect()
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
