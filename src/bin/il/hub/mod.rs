//! Downloads models from the Hugging Face hub into the cache that Python's `huggingface_hub` uses.

mod cache;
mod client;
mod download;
mod error;
mod listing;
mod name;
mod retry;
mod select;
mod settings;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use cache::Cache;
use client::Client;
pub use error::HubError;
use name::ModelId;
use settings::Settings;

type Result<T, E = HubError> = std::result::Result<T, E>;

/// Turns a path or a hub id into a path. The network is used only for an id that is not completely in the cache.
///
/// A path that does not exist is returned as it is, for the loader to report.
pub fn resolve(model: &str) -> Result<PathBuf> {
    resolve_with(model, &Settings::from_env())
}

/// Like [`resolve`], but of a model that is not in the cache it downloads only config.json.
pub fn resolve_config(model: &str) -> Result<PathBuf> {
    let (settings, Some(id)) = (Settings::from_env(), hub_id(model)) else { return Ok(model.into()) };
    let cache = Cache::new(&settings.cache, &id);
    match cache.snapshot_at(&id.revision) {
        Some(snapshot) if select::is_complete(&snapshot) => Ok(snapshot.folder),
        _ if settings.offline => pull_with(&id, &settings),
        _ => {
            let client = Client::new(&id, &settings);
            let snapshot = cache.snapshot(client.current_commit()?);
            let listing = client.listing(&snapshot.commit)?;
            let entry =
                listing.get("config.json").ok_or(HubError::BadRepo { problem: "it has no config.json".into() })?;
            download::fetch(&client, &snapshot, "config.json", entry).map(|()| snapshot.folder)
        }
    }
}

/// Brings the cached copy of `owner/name[@revision]` up to date and returns its folder.
pub fn pull(id: &str) -> Result<PathBuf> {
    pull_with(&id.parse()?, &Settings::from_env())
}

fn hub_id(model: &str) -> Option<ModelId> {
    model.parse().ok().filter(|_| !Path::new(model).exists() && !name::has_model_file_extension(model))
}

fn resolve_with(model: &str, settings: &Settings) -> Result<PathBuf> {
    match hub_id(model) {
        Some(id) => match Cache::new(&settings.cache, &id).snapshot_at(&id.revision) {
            Some(snapshot) if select::is_complete(&snapshot) => Ok(snapshot.folder),
            _ => pull_with(&id, settings),
        },
        None => Ok(model.into()),
    }
}

fn pull_with(id: &ModelId, settings: &Settings) -> Result<PathBuf> {
    let cache = Cache::new(&settings.cache, id);
    let error = match update(id, &cache, settings) {
        Err(error) if error.is_outage() => error,
        outcome => return outcome,
    };
    let Some(snapshot) = cache.snapshot_at(&id.revision) else { return Err(error) };
    if select::is_complete(&snapshot) {
        eprintln!("the hub is not available; using the cached copy of {id}");
    } else if snapshot.listing().is_none() && select::has_essentials(&snapshot) {
        eprintln!("the hub is not available; using the cached copy of {id}, which may lack optional files");
    } else {
        return Err(error);
    }
    Ok(snapshot.folder)
}

fn update(id: &ModelId, cache: &Cache, settings: &Settings) -> Result<PathBuf> {
    if settings.offline {
        return Err(HubError::Offline { id: id.to_string() });
    }
    let client = Client::new(id, settings);
    let snapshot = cache.snapshot(client.current_commit()?);
    let listing = client.listing(&snapshot.commit)?;
    let fetch = |name: &str| download::fetch(&client, &snapshot, name, &listing[name]);
    let needed = select::needed_files(&listing, |manifest| fetch(manifest).and_then(|()| snapshot.read(manifest)))?;
    needed.iter().try_for_each(|name| fetch(name))?;
    // Last, so that an update that fails leaves the previous snapshot in use.
    snapshot.publish(&id.revision, listing)?;
    Ok(snapshot.folder)
}
