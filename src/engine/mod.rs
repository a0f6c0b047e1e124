//! The runtime, its models, sessions and jobs: the safe API that the C ABI and the command sit on.
//!
//! Each module is a floor, and imports only from those beneath it. `docs/architecture.md` has their order.

mod api;
mod errands;
mod jobs;
mod memory;
mod model;
mod pace;
mod runtime;
mod sampling;
mod scheduler;
mod session;
mod snapshot;
mod speculate;
#[cfg(test)]
mod tests;

pub use api::{Job, Lora, Memory, MemoryPlan, Model, Runtime, Session, Snapshot, ToolCall, plan};
pub use jobs::{Classification, Embeddings, FinishReason, Label, Summary, TimedText, Transcription, Verdict};
pub use model::ModelInfo;

/// An index into a model's vocabulary. In a session's tokens, −1 stands for a row that was given as an embedding.
pub type Token = i32;
