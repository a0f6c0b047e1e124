//! Stands in for the resampler in a build without the feature `hearing`, where no model could use one.

use crate::error::{Result, bail};

pub enum Resampler {}

impl Resampler {
    pub fn new(_sample_rate: usize) -> Result<Option<Self>> {
        bail!(Unsupported, "this build of inlay doesn't hear: build it with the feature `hearing`")
    }

    pub fn wanted(&self) -> usize {
        match *self {}
    }

    pub fn convert(&mut self, _input: &mut &[f32]) -> Result<&[f32]> {
        match *self {}
    }
}
