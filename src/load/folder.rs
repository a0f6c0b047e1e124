//! A model's folder. Every model file is read through here.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use memmap2::Mmap;

use super::Config;
use crate::error::{Error, Result, bail, ensure, error};

/// Far above the largest real tokenizer.json, which has about 35 MB.
const MAX_TEXT_BYTES: u64 = 256 << 20;

#[derive(Debug, Clone)]
pub struct Folder {
    root: PathBuf,
}

impl Folder {
    /// Takes the folder, or its config or weights file.
    pub fn open(path: &Path) -> Result<Self> {
        let metadata = fs::metadata(path).map_err(|cause| {
            error!(Io, "can't open the model {}: {cause}; pass a folder that holds config.json", path.display())
        })?;
        if metadata.is_dir() {
            return Ok(Self { root: path.into() });
        }
        match path.extension().and_then(|extension| extension.to_str()) {
            Some("json" | "safetensors") => {
                let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
                Ok(Self { root: parent.unwrap_or(Path::new(".")).into() })
            }
            _ => bail!(Unsupported, "{} is not a model folder: pass a folder with safetensors weights", path.display()),
        }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Model files name other files, and none may lead out of the folder.
    pub fn path(&self, name: &str) -> Result<PathBuf> {
        let inside = Path::new(name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        ensure!(inside, BadModel, "the model in {} names the file {name:?}, which is outside it", self.root.display());
        Ok(self.root.join(name))
    }

    pub fn subfolder(&self, name: &str) -> Result<Self> {
        Ok(Self { root: self.path(name)? })
    }

    pub fn has(&self, name: &str) -> bool {
        self.path(name).is_ok_and(|path| path.exists())
    }

    pub fn missing(&self, name: &str) -> Error {
        error!(Io, "{} has no {name}: download the whole model, or pass the folder that holds it", self.root.display())
    }

    pub fn map(&self, name: &str) -> Result<Mmap> {
        let path = self.path(name)?;
        let file = open_file(&path)?.ok_or_else(|| self.missing(name))?;
        // SAFETY: the map is only read, and only while loading. The API asks that files stay as they are until then.
        let map = unsafe { Mmap::map(&file) }.map_err(|cause| Error::io(&path, &cause))?;
        refuse_placeholder(&path, &map)?;
        Ok(map)
    }

    /// The file's text as Python reads it: without a byte order mark, and with `\n` line ends.
    pub fn text(&self, name: &str) -> Result<Option<String>> {
        let path = self.path(name)?;
        let Some(file) = open_file(&path)? else { return Ok(None) };
        let size = file.metadata().map_err(|cause| Error::io(&path, &cause))?.len();
        ensure!(size <= MAX_TEXT_BYTES, BadModel, "{} has {size} bytes; the limit is {MAX_TEXT_BYTES}", path.display());
        let bytes = fs::read(&path).map_err(|cause| Error::io(&path, &cause))?;
        refuse_placeholder(&path, &bytes)?;
        let mut text = String::from_utf8(bytes)
            .map_err(|_| error!(BadModel, "{} is not UTF-8: save it again as UTF-8", path.display()))?;
        if text.starts_with('\u{feff}') {
            text.remove(0);
        }
        Ok(Some(if text.contains('\r') { text.replace("\r\n", "\n") } else { text }))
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

fn open_file(path: &Path) -> Result<Option<File>> {
    match fs::metadata(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        // Opening a pipe would block for ever.
        Ok(metadata) if !metadata.is_file() => bail!(Io, "{} is not a regular file", path.display()),
        _ => File::open(path).map(Some).map_err(|cause| Error::io(path, &cause)),
    }
}

/// What a failed download leaves in place of a file.
fn refuse_placeholder(path: &Path, bytes: &[u8]) -> Result<()> {
    let start = bytes[..bytes.len().min(64)].trim_ascii_start().to_ascii_lowercase();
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
