//! Files that are written whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use crate::Result;

/// An older file at `path` stays until the new one is complete. `-` is standard output.
pub fn write_whole(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    if path == "-" {
        let mut stdout = BufWriter::new(io::stdout().lock());
        write(&mut stdout)?;
        return Ok(stdout.flush()?);
    }
    // A link, a pipe or a device must not be replaced.
    let in_place = path.symlink_metadata().is_ok_and(|metadata| !metadata.is_file());
    let draft = if in_place { path.into() } else { path.with_added_extension(format!("{}.part", std::process::id())) };
    let written = (|| -> Result<()> {
        let mut file = BufWriter::new(File::create(&draft)?);
        write(&mut file)?;
        file.flush()?;
        if !in_place {
            file.get_ref().sync_all()?;
            fs::rename(&draft, path)?;
        }
        Ok(())
    })();
    written.map_err(|error| {
        if !in_place {
            let _ = fs::remove_file(&draft);
        }
        match error.downcast_ref::<io::Error>() {
            Some(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
                format!("can't write {}: {cause}", path.display()).into()
            }
            _ => error,
        }
    })
}
