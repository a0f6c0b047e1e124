//! Who holds which pages of a model's KV cache. The back ends hold the pages' contents.

mod pages;
mod sequence;

pub use pages::{PagePool, PageTable};
pub use sequence::{Outputs, Sequence};
