//! A feed-forward made of many experts, of which each token takes a few.

use super::decoder::{Branch, Decoder, Normed};
use super::net::Net;
use super::scope::{Module, Scope};
use crate::error::Result;
use crate::ir::{Epilogue, Experts, Routing};
use crate::load::{Config, Tensor};

pub struct Mixture {
    /// For each layer. The others have a plain feed-forward.
    pub is_sparse: Vec<bool>,
    routing: Routing,
    inner: usize,
    /// Of the expert that every token takes.
    shared_inner: Option<usize>,
}

impl Mixture {
    pub fn read(config: &Config, normalize: bool, shared_inner: Option<usize>) -> Result<Self> {
        let experts =
            config.count(if config.has("num_local_experts") { "num_local_experts" } else { "num_experts" })?;
        let choices = config.size("num_experts_per_tok")?;
        if choices > experts || experts == 1 {
            return Err(
                config.invalid("num_experts_per_tok", "must choose among at least as many experts, and two or more")
            );
        }
        Ok(Self {
            is_sparse: vec![true; config.count("num_hidden_layers")?],
            routing: Routing { experts, choices, normalize, has_shared: shared_inner.is_some() },
            inner: config.size("moe_intermediate_size")?,
            shared_inner,
        })
    }

    /// Adds the experts' results to the residual.
    pub fn add(&self, decoder: &Decoder, scope: &Scope<'_>, net: &mut Net<'_>, input: Normed) -> Result<()> {
        let (Normed(x, norm), routing) = (input, self.routing);
        let mut router = vec![scope.linear("gate", routing.experts, decoder.hidden, false)?];
        if routing.has_shared {
            router.push(scope.linear("shared_expert_gate", 1, decoder.hidden, false)?);
        }
        let logits = net.linear(x, norm, Module::stacked(router).unquantized(), Epilogue::Store);
        let experts = Experts { routing, routes: net.program.route(logits, routing), own_inputs: false };

        let [gate_up, down] = self.weights(&scope.at("experts"), decoder.hidden)?;
        let gated = net.expert_linear(x, norm, gate_up, Epilogue::Gate(decoder.activation), experts);
        let chosen = net.expert_linear(gated, None, down, Epilogue::Store, Experts { own_inputs: true, ..experts });
        let shared = self.shared_inner.map(|inner| {
            let Branch(gated, down) = decoder.feed_forward(&scope.at("shared_expert"), net, input, inner)?;
            Ok(net.linear(gated, None, down, Epilogue::Store))
        });
        net.program.combine(x, experts, chosen, shared.transpose()?);
        Ok(())
    }

    /// Checkpoints have a module for each expert, or one tensor for all.
    fn weights(&self, scope: &Scope<'_>, hidden: usize) -> Result<[Tensor; 2]> {
        let (count, inner) = (self.routing.experts, self.inner);
        let (gate_up, down) = if scope.has("0.down_proj.weight") {
            let (mut gate_up, mut down) = (Vec::new(), Vec::new());
            for expert in (0..count).map(|index| scope.at(index)) {
                gate_up.extend([expert.table("gate_proj", inner, hidden)?, expert.table("up_proj", inner, hidden)?]);
                down.push(expert.table("down_proj", hidden, inner)?);
            }
            (Tensor::stacked(gate_up), Tensor::stacked(down))
        } else {
            let fused = |name, rows, cols| scope.tensor(name, &[count, rows, cols]);
            (fused("gate_up_proj", 2 * inner, hidden)?, fused("down_proj", hidden, inner)?)
        };
        let alternating = move |row: usize| Some(row - row % (2 * inner) + row % 2 * inner + row % (2 * inner) / 2);
        Ok([gate_up.mapped(2 * count * inner, alternating), down])
    }
}
