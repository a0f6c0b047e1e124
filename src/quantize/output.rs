//! The file that is being written. It takes its name only once it is whole.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::Path;

use tempfile::NamedTempFile;

use crate::error::{Error, Result, ensure, error};
use crate::load::gguf::FileLayout;

pub struct Output<'a> {
    path: &'a Path,
    file: NamedTempFile,
    /// Bytes that were written, and of the whole file.
    done: u64,
    len: u64,
    progress: &'a mut dyn FnMut(f32) -> bool,
}

impl<'a> Output<'a> {
    pub fn create(
        path: &'a Path,
        model: &Path,
        layout: &FileLayout,
        progress: &'a mut dyn FnMut(f32) -> bool,
    ) -> Result<Self> {
        let is_model =
            fs::canonicalize(path).is_ok_and(|path| fs::canonicalize(model).is_ok_and(|model| model == path));
        let is_file = fs::metadata(path).map_or(true, |metadata| metadata.is_file());
        ensure!(
            !is_model && is_file,
            InvalidArgument,
            "{} is the model itself, or not a file: write to another path",
            path.display()
        );
        let create = || {
            let whole = std::path::absolute(path)?;
            let open = |name: &Path| File::options().write(true).create_new(true).open(name);
            let file = tempfile::Builder::new()
                .prefix(".inlay-")
                .suffix(".tmp")
                .make_in(whole.parent().unwrap_or(&whole), open)?;
            file.as_file().set_len(layout.len).map(|()| file)
        };
        let mut output =
            Self { path, file: create().map_err(|cause| failed(path, &cause))?, done: 0, len: layout.len, progress };
        output.write(0, &layout.header)?;
        Ok(output)
    }

    pub fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        let written = self.file.seek(SeekFrom::Start(offset)).and_then(|_| self.file.as_file_mut().write_all(bytes));
        written.map_err(|cause| failed(self.path, &cause))?;
        self.done += bytes.len() as u64;
        self.report()
    }

    /// Fails if the caller has cancelled.
    pub fn report(&mut self) -> Result<()> {
        ensure!((self.progress)(self.done as f32 / self.len as f32), Cancelled, "quantising was cancelled");
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        let synced = self.file.as_file().sync_all();
        synced.and_then(|()| Ok(self.file.persist(self.path).map(drop)?)).map_err(|cause| failed(self.path, &cause))
    }
}

fn failed(path: &Path, cause: &io::Error) -> Error {
    error!(Io, "can't write {}: {cause}; any earlier file there is untouched", path.display())
}
