//! The places that a model's files can be: the disk here, a host's source in `source.rs`, or inside a GGUF file.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::ops::Range;
use std::path::{Component, Path};

use memmap2::MmapOptions;

use super::{Blob, Checkpoint};
use crate::error::{Error, Result, bail, ensure, error};

pub trait Files: Send + Sync {
    /// Whether there is such a file or folder.
    fn has(&self, path: &Path) -> bool;

    /// `None` if there is no such file.
    fn open(&self, path: &Path) -> Result<Option<Blob>>;

    /// The names of the files in a folder. `None` if the path is not a folder.
    fn list(&self, _path: &Path) -> Result<Option<Vec<String>>> {
        Ok(None)
    }

    /// Why there is no such file, if there is more to say than that.
    fn absence(&self, _path: &Path) -> Option<Error> {
        None
    }

    fn is_gguf(&self) -> bool {
        false
    }

    /// The tensors, if they aren't in safetensors files.
    fn checkpoint(&self) -> Option<Result<Checkpoint>> {
        None
    }
}

pub struct Disk;

impl Files for Disk {
    fn has(&self, path: &Path) -> bool {
        path.exists()
    }

    fn open(&self, path: &Path) -> Result<Option<Blob>> {
        map(path, None)
    }

    fn list(&self, path: &Path) -> Result<Option<Vec<String>>> {
        let metadata = fs::metadata(path).map_err(|cause| {
            error!(Io, "can't open the model {}: {cause}; pass its folder or its GGUF file", path.display())
        })?;
        // A folder that can't be listed may still have files that can be opened.
        let entries = || fs::read_dir(path).into_iter().flatten().flatten();
        Ok(metadata.is_dir().then(|| entries().filter_map(|entry| entry.file_name().into_string().ok()).collect()))
    }
}

/// A file, or a range of it. `None` if there is no such file.
pub(super) fn map(path: &Path, range: Option<Range<u64>>) -> Result<Option<Blob>> {
    let failed = |cause| Error::io(path, &cause);
    match fs::metadata(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
        // Opening a pipe would block for ever.
        Ok(metadata) if !metadata.is_file() => bail!(Io, "{} is not a regular file", path.display()),
        _ => {}
    }
    let file = File::open(path).map_err(failed)?;
    let size = file.metadata().map_err(failed)?.len();
    let Range { start, end } = range.unwrap_or(0..size);
    ensure!(end <= size, Io, "{} has {size} bytes, so it has no range from {start} to {end}", path.display());
    if start == end {
        return Ok(Some(Vec::new().into()));
    }
    let len = (end - start).try_into().unwrap_or(usize::MAX);
    // SAFETY: the map is only read, and only while loading. The API asks that files stay as they are until then.
    Ok(Some(unsafe { MmapOptions::new().offset(start).len(len).map(&file) }.map_err(failed)?.into()))
}

/// With `/` between its parts on every platform.
pub(super) fn plain_name(path: &Path) -> String {
    let parts = path.components().filter(|part| *part != Component::CurDir);
    parts.map(|part| part.as_os_str().to_string_lossy()).collect::<Vec<_>>().join("/")
}
