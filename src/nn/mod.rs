//! What families describe their models with, and how a description becomes a graph.
//!
//! A family turns its config into a [`ModelSpec`]. [`Tensors`] lists the spec's tensors by their [`Role`], and
//! [`programs::build`] writes the ops.

mod attention;
pub mod classifier;
mod experts;
mod layer;
pub mod layer_inputs;
pub mod layout;
mod lora;
mod mlp;
mod module;
mod net;
mod parallel;
pub mod prediction_head;
pub mod programs;
pub mod roles;
pub mod rope;
mod scope;
mod spec;
mod tensors;

pub use attention::{AttentionSpec, Projections, sliding_window};
pub use classifier::{Classifier, ClassifierSpec, PoolerSpec, Subject};
pub use experts::{ExpertsSpec, Fusion, Groups, SharedExpert};
pub use layer::{Block, Branch, Input, LayerSpec, Norms, OwnBlock};
pub use layer_inputs::LayerInputsSpec;
pub use lora::match_modules;
pub use mlp::{MlpForm, MlpSpec, activation};
pub use module::{Module, filter_taps};
pub use net::{MatrixSource, Net};
pub use parallel::ParallelSpec;
pub use programs::{FIRST_TRACE, HIDDEN, LOGITS, Outline, STEP_LOGITS};
pub use roles::Role;
pub use rope::{RopeQuirks, RopeSpec};
pub use scope::Scope;
pub use spec::{FULL, Head, ModelSpec, NormForm, NormSpec, PositionEncoding, SLIDING, layer_types};
pub use tensors::{Tensors, TokenHead};
