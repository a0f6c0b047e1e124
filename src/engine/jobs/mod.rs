//! The kinds of work that jobs do. Each is a [`Task`](super::scheduler::Task), with a result of its own type.

mod decode;
mod embed;
mod generate;
mod listen;
mod load;
mod load_lora;
mod lookup;
mod score;
mod speak;
mod summary;
mod transcribe;
mod trim;
mod verify;
mod warm_up;

pub use decode::Decode;
pub use embed::{Classification, Classify, Embed, Embedded, Embeddings, Label, Recipe, Vectors};
pub use generate::{Generate, Generation};
pub use listen::{Feed, Listen};
pub use load::{Load, LoadMode};
pub use load_lora::LoadLora;
pub use lookup::LookUpTokens;
pub use score::{Score, Scores};
pub use speak::{Speak, Spoken};
pub use summary::{FinishReason, Summary};
pub use transcribe::{TimedText, Transcribe, Transcribed, Transcription};
pub use trim::Trim;
pub use verify::{Verdict, Verified, Verify};
pub use warm_up::WarmUp;

use super::scheduler::JobResult;

/// The result of a job that loads something. The host can take that once.
pub struct Loaded<T>(pub Option<T>);

impl<T: Send + 'static> JobResult for Loaded<T> {}
