//! A model that is published as one file of weights, with no config. Its name says what it is.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::json;

use super::file_names::{CONFIG, WEIGHTS};
use super::{Blob, Files};
use crate::error::Result;

/// The folder that such a file stands for.
pub struct BareWeights {
    pub files: Arc<dyn Files>,
    pub path: PathBuf,
    pub model_type: &'static str,
}

impl Files for BareWeights {
    fn has(&self, path: &Path) -> bool {
        path == CONFIG || path == WEIGHTS
    }

    fn open(&self, path: &Path) -> Result<Option<Blob>> {
        match path.to_str() {
            Some(CONFIG) => Ok(Some(json!({"model_type": self.model_type}).to_string().into_bytes().into())),
            Some(WEIGHTS) => self.files.open(&self.path),
            _ => Ok(None),
        }
    }
}
