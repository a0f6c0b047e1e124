//! A model's folder. Every model file is read through here.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use super::bare::BareWeights;
use super::file_names::{ADAPTER_CONFIG, CONFIG};
use super::gguf::Metadata;
use super::{Blob, Checkpoint, Config, Files, Record, Registry, TensorIndex, gguf};
use crate::error::{Error, Result, ensure, error};
use crate::memory::check_available;
use crate::options::without_bom;

/// Far above the largest real tokenizer.json, which has about 35 MB.
const MAX_TEXT_BYTES: u64 = 256 << 20;

#[derive(Clone)]
pub struct Folder {
    files: Arc<dyn Files>,
    /// Where the folder is among the files.
    place: PathBuf,
    /// What messages call it.
    root: PathBuf,
    pub(super) registry: &'static Registry,
    /// The GGUF file, or the parts of one, that the folder stands for.
    parts: Vec<Blob>,
    record: Option<Record>,
}

impl std::fmt::Debug for Folder {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.root.fmt(formatter)
    }
}

impl Folder {
    /// Takes the folder, its config or weights file, a GGUF file, or weights that need no config.
    pub fn open_in(files: Arc<dyn Files>, path: &Path, registry: &'static Registry) -> Result<Self> {
        let at = |place: &Path| {
            let place = if place.as_os_str().is_empty() { Path::new(".") } else { place };
            Self { place: place.into(), ..Self::within(files.clone(), place.into(), registry) }
        };
        let bare = |path: &Path| {
            let model_type = (registry.bare_model_type)(path.file_name()?.to_str()?).filter(|_| files.has(path))?;
            let weights = BareWeights { files: files.clone(), path: path.into(), model_type };
            Some(Self::within(Arc::new(weights), path.into(), registry))
        };
        if let Some(names) = files.list(path)? {
            let folder = at(path);
            let is_plain = folder.has(CONFIG) || folder.has(ADAPTER_CONFIG);
            if is_plain {
                return Ok(folder);
            }
            let find_bare = || names.iter().find_map(|name| bare(&path.join(name)));
            return Ok(gguf::find(&folder, &names)?.or_else(find_bare).unwrap_or(folder));
        }
        let parent = at(path.parent().unwrap_or(path));
        let name = path.file_name().unwrap_or_default();
        match path.extension().and_then(|extension| extension.to_str()) {
            Some("json" | "safetensors") => Ok(bare(path).unwrap_or(parent)),
            _ => gguf::open(&parent, &name.to_string_lossy()),
        }
    }

    /// All of `files`, which come from the one file at `root`.
    pub fn within(files: Arc<dyn Files>, root: PathBuf, registry: &'static Registry) -> Self {
        Self { files, place: PathBuf::new(), root, registry, parts: Vec::new(), record: None }
    }

    pub(super) fn standing_for(self, parts: &Record) -> Self {
        Self { parts: parts.blobs(), ..self }
    }

    /// The same folder, but one that adds each file that is opened through it to `record`.
    pub fn recorded_in(&self, record: &Record) -> Self {
        self.parts.iter().for_each(|part| record.add(part));
        Self { record: Some(record.clone()), ..self.clone() }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// For messages. Model files name other files, and none may lead out of the folder.
    pub fn path(&self, name: &str) -> Result<PathBuf> {
        let inside = Path::new(name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        ensure!(inside, BadModel, "the model in {} names the file {name:?}, which is outside it", self.root.display());
        Ok(self.root.join(name))
    }

    pub fn subfolder(&self, name: &str) -> Result<Self> {
        Ok(Self { root: self.path(name)?, place: self.place.join(name), ..self.clone() })
    }

    pub fn has(&self, name: &str) -> bool {
        self.path(name).is_ok() && self.files.has(&self.place.join(name))
    }

    /// The names of the folder's files.
    pub fn names(&self) -> Result<Vec<String>> {
        Ok(self.files.list(&self.place)?.unwrap_or_default())
    }

    pub fn missing(&self, name: &str) -> Error {
        self.files.absence(&self.place.join(name)).unwrap_or_else(|| {
            let root = self.root.display();
            error!(Io, "{root} has no {name}: download the whole model, or pass the folder that holds it")
        })
    }

    /// See [`Files::gguf`].
    pub fn gguf(&self) -> Option<(&Metadata, &TensorIndex)> {
        self.files.gguf()
    }

    pub(super) fn own_checkpoint(&self) -> Option<Result<Checkpoint>> {
        self.files.checkpoint()
    }

    pub fn blob(&self, name: &str) -> Result<Blob> {
        self.optional_blob(name)?.ok_or_else(|| self.missing(name))
    }

    fn optional_blob(&self, name: &str) -> Result<Option<Blob>> {
        let path = self.path(name)?;
        let Some(blob) = self.files.open(&self.place.join(name))? else { return Ok(None) };
        refuse_placeholder(&path, &blob.read(0..blob.len().min(64))?)?;
        self.record.iter().for_each(|record| record.add(&blob));
        Ok(Some(blob))
    }

    /// The file's text as Python reads it: without a byte order mark, and with `\n` line ends.
    pub fn text(&self, name: &str) -> Result<Option<String>> {
        let (path, Some(blob)) = (self.path(name)?, self.optional_blob(name)?) else { return Ok(None) };
        let size = blob.len();
        ensure!(size <= MAX_TEXT_BYTES, BadModel, "{} has {size} bytes; the limit is {MAX_TEXT_BYTES}", path.display());
        let bytes = blob.read_all()?;
        let text = str::from_utf8(&bytes)
            .map_err(|_| error!(BadModel, "{} is not UTF-8: save it again as UTF-8", path.display()))?;
        let text = without_bom(text);
        check_available(text.len())?;
        Ok(Some(if text.contains('\r') { text.replace("\r\n", "\n") } else { text.into() }))
    }

    pub fn config(&self, name: &str) -> Result<Option<Config>> {
        self.text(name)?.map(|text| Config::parse(&text, &self.path(name)?)).transpose()
    }

    /// For a file whose every key is optional.
    pub fn config_or_empty(&self, name: &str) -> Result<Config> {
        Config::parse(self.text(name)?.as_deref().unwrap_or("{}"), &self.path(name)?)
    }

    pub fn required_config(&self, name: &str) -> Result<Config> {
        self.config(name)?.ok_or_else(|| self.missing(name))
    }
}

/// What a failed download leaves in place of a file.
fn refuse_placeholder(path: &Path, bytes: &[u8]) -> Result<()> {
    let start = bytes.trim_ascii_start().to_ascii_lowercase();
    let path = path.display();
    ensure!(
        !start.starts_with(b"version https://git-lfs"),
        BadModel,
        "{path} is a Git LFS pointer: run `git lfs pull`"
    );
    let is_page = start.starts_with(b"<!doctype html") || start.starts_with(b"<html");
    ensure!(!is_page, BadModel, "{path} is an HTML page: download the file itself, not the page about it");
    Ok(())
}
