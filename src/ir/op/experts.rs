//! Mixtures of experts.

use crate::ir::{ValueId, VectorId};

/// Makes a linear op run once for each of a token's choices, with that expert's rows. The results lie side by side.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Experts {
    pub routing: Routing,
    /// Without them, every token takes all the experts in order.
    pub routes: Option<ValueId>,
    /// Each choice has an input of its own, side by side too. Otherwise they all take the token's row.
    pub own_inputs: bool,
}

/// A token's routes are its chosen experts' indices, best first, then their weights, then the shared expert's weight.
///
/// Weights are the softmax of the experts' logits. The shared expert's is the sigmoid of one more logit.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Routing {
    pub experts: usize,
    pub choices: usize,
    /// The chosen weights are scaled to add up to 1.
    pub normalize: bool,
    pub has_shared: bool,
    pub grouping: Option<Grouping>,
}

/// Routing by groups, in which a weight is the sigmoid of the expert's logit, and a rating is that plus a bias.
///
/// The experts with the best ratings are chosen, out of those groups whose two best ratings add up to most.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Grouping {
    pub biases: VectorId,
    /// Of neighbouring experts.
    pub groups: usize,
    pub kept_groups: usize,
    /// Multiplies the weights, after any normalising.
    pub scale: f32,
    /// Added to the sum that normalises the weights, to keep it from being zero.
    pub least_total: f32,
}

impl Experts {
    /// Each of so many parts of a row has a matrix of its own.
    pub fn one_for_each(parts: usize) -> Self {
        let routing = Routing { experts: parts, choices: parts, normalize: false, has_shared: false, grouping: None };
        Self { routing, routes: None, own_inputs: true }
    }
}

impl Grouping {
    pub const USUAL_LEAST_TOTAL: f32 = 1e-20;
    pub const MAX_GROUPS: usize = 64;
}

impl Routing {
    pub fn logits_width(self) -> usize {
        self.experts + usize::from(self.has_shared)
    }

    pub fn routes_width(self) -> usize {
        2 * self.choices + usize::from(self.has_shared)
    }
}
