//! x
mod backend;
mod error;
mod ir;
mod load;
mod memory;
mod options;
mod quant;
mod threads;
pub use error::*;
