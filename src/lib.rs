//! Runs language models inside your program, on any GPU through wgpu or on the CPU.
//!
//! This is the Rust API. It mirrors the C one in `include/inlay.h`, and adds [`quantize()`]. `docs/api.md` describes
//! both.
//!
//! ```
//! use inlay::options::{Backend, GenerateOptions, RuntimeOptions};
//!
//! # fn main() -> inlay::Result<()> {
//! # let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/tiny-llama");
//! let runtime = inlay::Runtime::new(&RuntimeOptions::default().backend(Backend::Cpu))?;
//! let model = runtime.load(folder, &Default::default())?;
//! let session = model.session(&Default::default())?;
//! let job = session.say("user", "Why is the sky blue?", &GenerateOptions::default().max_tokens(64))?;
//! loop {
//!     let done = job.wait_for_output(None)?;
//!     print!("{}", job.read_text());
//!     if done {
//!         return Ok(());
//!     }
//! }
//! # }
//! ```

#![cfg_attr(not(feature = "hearing"), allow(dead_code, reason = "only the families that hear use some ops"))]

mod audio;
mod backend;
mod cache;
mod convert;
mod engine;
mod error;
mod families;
mod ffi;
mod formats;
#[cfg(fuzzing)]
pub mod fuzzing;
mod ir;
mod memory;
mod nn;
pub mod options;
mod pipeline;
mod quant;
mod quantize;
mod rename;
mod sample;
#[cfg(test)]
#[path = "../tests/support/skip.rs"]
mod skip;
mod step;
mod text;
mod threads;

#[doc(hidden)]
pub use backend::OpProfile;
pub use backend::gpu::{Adapter, AdapterKind, adapters};
pub use engine::{
    Classification, Embeddings, FinishReason, Job, Label, Lora, Memory, MemoryPlan, Model, ModelInfo, Runtime, Session,
    Snapshot, Summary, TimedText, Token, ToolCall, Transcription, Verdict, plan,
};
pub use error::{Error, Result, Status};
#[doc(hidden)]
pub use families::check_headers;
pub use formats::Source;
#[doc(hidden)]
pub use formats::file_names;
pub use quantize::quantize;
#[doc(hidden)]
pub use rename::rename;
