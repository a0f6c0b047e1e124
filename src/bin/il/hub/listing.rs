//! The files of a commit, with the sizes and hashes that downloads are checked against.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};
use sha1::Sha1;
use sha2::{Digest, Sha256};

/// By path within the repository.
pub type Listing = BTreeMap<String, Entry>;

/// The fields are those of the cache's `trees/<commit>.json`, which Python reads too.
#[derive(Deserialize, Serialize)]
pub struct Entry {
    pub size: u64,
    pub blob_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lfs_sha256: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lfs_size: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub xet_hash: Option<String>,
}

impl Entry {
    /// The hash of the content, which is also the name of its blob. An LFS file's git id hashes only its pointer.
    pub fn hash(&self) -> &str {
        self.lfs_sha256.as_deref().unwrap_or(&self.blob_id)
    }

    pub fn matches_size(&self, path: &Path) -> bool {
        path.metadata().is_ok_and(|file| file.is_file() && file.len() == self.size)
    }

    pub fn matches_hash(&self, path: &Path) -> io::Result<bool> {
        let file = File::open(path)?;
        let hash = match self.lfs_sha256 {
            Some(_) => hex_digest::<Sha256>(file)?,
            None => hex_digest::<Sha1>(format!("blob {}\0", self.size).as_bytes().chain(file))?,
        };
        Ok(hash == self.hash())
    }
}

pub fn hex_digest<D: Digest>(mut content: impl Read) -> io::Result<String> {
    let mut hasher = D::new();
    let mut buffer = vec![0; 1 << 16];
    while let length @ 1.. = content.read(&mut buffer)? {
        hasher.update(&buffer[..length]);
    }
    Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
}
