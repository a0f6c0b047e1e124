//! Downloads models from the Hugging Face hub into the cache that Python's `huggingface_hub` uses.

mod cache;
mod client;
mod download;
mod error;
mod gguf;
mod listing;
mod name;
mod remote;
mod retry;
mod select;
mod settings;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use cache::Cache;
use client::Client;
pub use error::HubError;
use inlay::Source;
use inlay::file_names::{CONFIG, QUANTIZATION_CONFIGS};
use name::ModelId;
use remote::Remote;
use select::Selection;
use settings::Settings;
pub use settings::user_cache;

type Result<T, E = HubError> = std::result::Result<T, E>;

/// Turns a path or a hub id into a path. The network is used only for an id that is not completely in the cache.
///
/// A path that does not exist is returned as it is, for the loader to report.
pub fn resolve(model: &str) -> Result<PathBuf> {
    resolve_with(model, &Settings::from_env())
}

/// Like [`resolve`], but of a model that is not in the cache it downloads only its configs. For a GGUF model the path
/// is one within a source that reads from the hub.
pub fn resolve_outline(model: &str) -> Result<(PathBuf, Option<Source>)> {
    hub_id(model).map_or(Ok((model.into(), None)), |id| outline_with(&id, &Settings::from_env()))
}

/// Brings the cached copy of `owner/name[:tag][@revision]` up to date and returns its folder, or its first GGUF file.
pub fn pull(id: &str) -> Result<PathBuf> {
    pull_with(&id.parse()?, &Settings::from_env())
}

/// Like [`pull`], but also for a model that can't be loaded.
pub fn pull_unchecked(id: &str) -> Result<PathBuf> {
    pull_with(&id.parse()?, &Settings { refuses_unsupported: false, ..Settings::from_env() })
}

fn hub_id(model: &str) -> Option<ModelId> {
    model.parse().ok().filter(|id: &ModelId| !Path::new(model).exists() && !name::has_model_file_extension(&id.repo))
}

fn cached(id: &ModelId, settings: &Settings) -> Option<PathBuf> {
    select::complete(&Cache::new(&settings.cache, id).snapshot_at(&id.revision)?, id.tag.as_deref())
}

fn resolve_with(model: &str, settings: &Settings) -> Result<PathBuf> {
    match hub_id(model) {
        Some(id) => cached(&id, settings).map_or_else(|| pull_with(&id, settings), Ok),
        None => Ok(model.into()),
    }
}

fn outline_with(id: &ModelId, settings: &Settings) -> Result<(PathBuf, Option<Source>)> {
    match cached(id, settings) {
        Some(path) => return Ok((path, None)),
        None if settings.offline => return Ok((pull_with(id, settings)?, None)),
        None => {}
    }
    let cache = Cache::new(&settings.cache, id);
    let client = Client::new(id, settings);
    let snapshot = cache.snapshot(client.current_commit()?);
    let listing = client.listing(&snapshot.commit)?;
    if select::means_gguf(&listing, id.tag.as_deref()) {
        let selection = Selection { files: gguf::choose(listing.keys(), id.tag.as_deref())?, is_gguf: true };
        let remote = Remote::new(&client, &snapshot, &listing, &selection)?;
        return Ok((remote.path, Some(remote.source)));
    }
    let entry = listing.get(CONFIG).ok_or(HubError::BadRepo { problem: "it has no config.json".into() })?;
    for (name, entry) in QUANTIZATION_CONFIGS.into_iter().filter_map(|name| Some((name, listing.get(name)?))) {
        download::fetch(&client, &snapshot, name, entry)?;
    }
    download::fetch(&client, &snapshot, CONFIG, entry).map(|()| (snapshot.folder, None))
}

fn pull_with(id: &ModelId, settings: &Settings) -> Result<PathBuf> {
    let cache = Cache::new(&settings.cache, id);
    let error = match update(id, &cache, settings) {
        Err(error) if error.is_outage() => error,
        outcome => return outcome,
    };
    let Some(snapshot) = cache.snapshot_at(&id.revision) else { return Err(error) };
    let tag = id.tag.as_deref();
    let (path, doubt) = match snapshot.listing() {
        Some(_) => (select::complete(&snapshot, tag).ok_or(error)?, ""),
        None => (select::unlisted(&snapshot, tag).ok_or(error)?, ", which may lack optional files"),
    };
    eprintln!("the hub is not available; using the cached copy of {id}{}", if path.is_dir() { doubt } else { "" });
    Ok(path)
}

fn update(id: &ModelId, cache: &Cache, settings: &Settings) -> Result<PathBuf> {
    if settings.offline {
        return Err(HubError::Offline { id: id.to_string() });
    }
    let client = Client::new(id, settings);
    let snapshot = cache.snapshot(client.current_commit()?);
    let listing = client.listing(&snapshot.commit)?;
    let fetch = |name: &str| download::fetch(&client, &snapshot, name, &listing[name]);
    let read = |manifest: &str| fetch(manifest).and_then(|()| snapshot.read(manifest));
    let selection = Selection::new(&listing, id.tag.as_deref(), read)?;
    if settings.refuses_unsupported && !selection.is_held(&snapshot, &listing) {
        Remote::new(&client, &snapshot, &listing, &selection)?.check()?;
    }
    selection.files.iter().try_for_each(|name| fetch(name))?;
    // Last, so that an update that fails leaves the previous snapshot in use.
    snapshot.publish(&id.revision, listing)?;
    Ok(selection.path(&snapshot.folder))
}
