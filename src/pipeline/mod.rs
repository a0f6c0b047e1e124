//! How a family whose models are several networks, such as a voice, has the engine run them.
//!
//! The family's loop says which step comes next and what its rows are. The engine batches those steps with other
//! jobs', keeps them to the frame budget and the memory limit, and owns the streams.

mod hearing;

use std::sync::Arc;

pub use hearing::{Detecting, Detector, HearingRequest, Passage, Transcriber, Transcribing, Window};

use crate::cache::Sequence;
use crate::error::Result;
use crate::formats::{Config, Folder, GenerationConfig};
use crate::ir::{Graph, ProgramId};
use crate::nn::{MatrixSource, Outline};
use crate::options::SpeakOptions;
use crate::step::{StepBuilder, StepResults};
use crate::text::Tokenizer;

/// The index of the component that has the blueprint's own graph. Those of [`PipelineBlueprint`] follow it.
pub const MAIN: usize = 0;

/// What a model has besides its main graph.
pub struct PipelineBlueprint {
    pub components: Vec<ComponentBlueprint>,
    pub pipeline: Box<dyn Pipeline>,
}

/// A further graph, before its matrices are loaded.
pub struct ComponentBlueprint {
    /// For the log, such as "codec".
    pub name: &'static str,
    pub graph: Graph,
    /// One for each of the graph's matrices.
    pub sources: Vec<MatrixSource>,
}

/// What a family knows about running one model's components together.
pub trait Pipeline: Send + Sync {
    /// Reads the defaults for sampling, and returns the main component's. A load calls this, and a plan doesn't.
    fn read_generation(&mut self, folder: &Folder, config: &Config) -> Result<GenerationConfig>;

    /// The size of the vocabulary of text, which is not that of the main component.
    fn text_vocab(&self) -> usize;

    /// Why the calls that take or give text are refused, and what to call instead.
    fn refusal_of_text(&self) -> &'static str;

    /// The samples in a second of its speech, or 0 if it doesn't speak.
    fn sample_rate(&self) -> usize {
        0
    }

    fn speaker(self: Arc<Self>) -> Option<Arc<dyn Speaks>> {
        None
    }

    fn transcriber(self: Arc<Self>) -> Option<Arc<dyn Transcriber>> {
        None
    }

    fn detector(self: Arc<Self>) -> Option<Arc<dyn Detector>> {
        None
    }
}

pub trait Speaks {
    /// Checks and tokenises a text, and gives the loop that speaks it.
    fn speak(self: Arc<Self>, model: &ModelView<'_>, text: &str, options: &SpeakOptions) -> Result<Box<dyn Run>>;
}

/// What a run may know of its loaded model as it starts. All but the tokenizer are the main component's.
pub struct ModelView<'a> {
    pub graph: &'a Graph,
    pub outline: &'a Outline,
    pub generation: &'a GenerationConfig,
    pub tokenizer: &'a Tokenizer,
    /// Refuses a sequence of so many tokens if it could never fit `memory_limit`.
    pub check_memory: &'a dyn Fn(usize) -> Result<()>,
}

/// One job's way through a pipeline. No call may take long, and an error from any ends the job.
///
/// Each run has a `sequence` on the main component, which starts empty. To use a decoder, a run appends tokens or
/// rows to it, and asks for [`Request::Decode`].
pub trait Run: Send {
    /// Does what needs no step, and says what comes next. It may be asked again before that has happened.
    fn next(&mut self, sequence: &mut Sequence) -> Result<Request>;

    /// After [`Request::Step`]: adds as many rows as the step has room for, which may be none.
    fn schedule(&mut self, step: &mut StepBuilder<'_>) -> Result<()>;

    /// Takes the results of the rows that it added.
    fn absorb<'a>(&'a mut self, results: &'a StepResults<'_>, sequence: &mut Sequence) -> Result<Chunk<'a>>;

    /// Gives up the pages that it can work out again. The engine sees to those of the sequence.
    fn evict(&mut self);

    fn figures(&self) -> Figures;
}

pub enum Request {
    /// Run the sequence's pending rows, of which there must be some, and leave the last one's outputs in it.
    Decode,
    Step {
        component: usize,
        program: ProgramId,
        /// About how many rows are left.
        rows: usize,
        /// Someone is waiting for these few rows, so they go beside other jobs' decoding.
        is_decoding: bool,
    },
    End(Stop),
}

/// Why a run has ended.
#[derive(Clone, Copy)]
pub enum Stop {
    Eos,
    Length,
    ContextFull,
}

/// What a step adds to the job's streams.
#[derive(Default)]
pub struct Chunk<'a> {
    pub samples: &'a [f32],
    pub tokens: &'a [i32],
}

/// What a run reports in its job's result.
pub struct Figures {
    pub prompt_tokens: usize,
    /// The frames that have been streamed.
    pub frames: usize,
    pub seed: Option<i64>,
}
