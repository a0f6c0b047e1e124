//! What a saved cache depends on. `docs/snapshot-format.md` is the specification.
//!
//! Every pattern here names all its fields, and every match all its cases, so that nothing can be added to a graph
//! without deciding what it means for a snapshot. Ids of values and of weights are left out, as are sizes that the
//! tensors' shapes decide.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::engine::model::LoadedModel;
use crate::ir::{
    Activation, Attention, Cache, Convolution, ConvolutionForm, DeltaRule, Epilogue, Experts, Graph, Grouping,
    LatentAttention, Linear, Modulation, Norm, NormKind, Op, OutputGate, Projection, QueryGrowth, Rope, Routing,
    ScoreBias, SelectiveScan, State, Store, Unfolding,
};

#[derive(Serialize, Deserialize)]
pub struct Identity {
    pub architecture: String,
    pub weights: String,
    pub lora: Option<String>,
    pub tokenizer: Option<String>,
    pub vocab_size: usize,
    pub hidden_size: usize,
    /// Heads and their width.
    full_caches: Vec<[usize; 2]>,
    window_caches: Vec<[usize; 2]>,
    states: Vec<[usize; 3]>,
    /// Each one's magnitude, frequencies and long frequencies, end to end.
    ropes: Vec<Vec<f32>>,
    /// Each attention layer's window or 0, the index of its RoPE or −1, and the scale of its scores.
    attention: Vec<[f32; 3]>,
    norm_epsilon: f32,
    activation: String,
    logit_cap: f32,
    /// For each kind of thing, the numbers of each one in turn. A snapshot of 0.1.0 has neither these nor the next.
    settings: Option<BTreeMap<String, Vec<f32>>>,
    conventions: Option<BTreeSet<String>>,
}

impl Identity {
    pub fn of(model: &LoadedModel, lora: Option<u64>) -> Self {
        let Graph {
            ropes,
            caches,
            states,
            programs,
            matrices: _,
            vectors: _,
            values: _,
            max_rows: _,
            kv: _,
            exact: _,
            has_guards: _,
        } = &*model.graph;
        let caches = |wanted| {
            let shape = |&Cache { kv_heads, head_dim, store }| (store == wanted).then_some([kv_heads, head_dim]);
            caches.iter().filter_map(shape).collect()
        };
        let rope = |Rope { frequencies, long_frequencies, magnitude, distance: _ }: &Rope| {
            [&[*magnitude][..], frequencies, long_frequencies].concat()
        };
        let mut identity = Self {
            architecture: model.info.architecture.clone(),
            weights: format!("{:016x}", model.fingerprint),
            lora: lora.map(|fingerprint| format!("{fingerprint:016x}")),
            tokenizer: model.tables.tokenizer.as_ref().ok().map(|tokenizer| format!("{:016x}", tokenizer.digest)),
            vocab_size: model.outline.vocab,
            hidden_size: model.outline.hidden,
            full_caches: caches(Store::Full),
            window_caches: caches(Store::Window),
            states: states.iter().map(|&State { heads, rows, cols }| [heads, rows, cols]).collect(),
            ropes: ropes.iter().map(rope).collect(),
            attention: Vec::new(),
            norm_epsilon: 0.0,
            activation: String::new(),
            logit_cap: 0.0,
            settings: Some(BTreeMap::new()),
            conventions: Some(model.conventions.clone()),
        };
        for rope in ropes.iter().filter(|rope| rope.distance != rope.frequencies.len()) {
            identity.note_counts("rope_distances", [rope.distance]);
        }
        if let Some(length) = model.outline.long_from {
            identity.note_counts("long_rope", [length]);
        }
        programs[model.outline.forward.index()].ops.iter().for_each(|&op| identity.note_op(op));
        identity
    }

    fn note(&mut self, kind: &str, numbers: impl IntoIterator<Item = f32>) {
        self.settings.get_or_insert_default().entry(kind.into()).or_default().extend(numbers);
    }

    fn note_counts(&mut self, kind: &str, counts: impl IntoIterator<Item = usize>) {
        // Signed, because an unsigned conversion branches, even on the unset bytes of a `None`: valgrind objects.
        self.note(kind, counts.into_iter().map(|count| count as i64 as f32));
    }

    fn note_op(&mut self, op: Op) {
        match op {
            Op::Embed { scale, table: _, output: _ } => self.note("embedding", [scale]),
            Op::AddPositions { pair_offset, table: _, value: _ } => self.note_counts("positions", [pair_offset]),
            Op::Norm { norm, accumulate, factor: _, input: _, output: _ } => {
                // The last is the final one.
                self.norm_epsilon = norm.epsilon;
                self.note_norm(norm);
                if accumulate {
                    self.note("added_norms", [norm.epsilon]);
                }
            }
            Op::Linear { linear, input: _, output: _ } => self.note_linear(linear),
            Op::Modulate { modulation, projected: _, embeddings: _, value: _ } => {
                let Modulation { norm, embedding_scale, first_column: _ } = modulation;
                self.note("layer_inputs", [norm.epsilon, embedding_scale]);
            }
            Op::Attention { attention, qkv: _, output: _ } => self.note_attention(attention),
            Op::LatentAttention { attention, queries: _, rotated: _, entries: _, output: _ } => {
                let LatentAttention { heads, latent_dim, rope, rotated_dim, norm, scale, cache: _ } = attention;
                self.attention.push([0.0, rope.index() as f32, scale]);
                self.note_counts("latent_attention", [heads, latent_dim, rotated_dim]);
                self.note_norm(norm);
            }
            Op::Unfold { unfolding: Unfolding { taps, dilation, state: _ }, input: _, output: _ } => {
                self.note_counts("unfolding", [taps, dilation]);
            }
            Op::Surround { stride, input: _, output: _ } => self.note_counts("surrounding", [stride]),
            Op::Convolve { convolution, input: _, output: _ } => {
                let Convolution { channels, taps, form, state: _, weights: _ } = convolution;
                let form = match form {
                    ConvolutionForm::Plain => 0,
                    ConvolutionForm::Silu => 1,
                    ConvolutionForm::Gated => 2,
                };
                self.note_counts("convolution", [channels, taps, form]);
            }
            Op::DeltaRule { rule, qkv: _, gates: _, output: _ } => {
                let DeltaRule { key_heads, value_heads, key_dim, value_dim, norm, state: _, decay: _ } = rule;
                self.note_counts("delta_rule", [key_heads, value_heads, key_dim, value_dim]);
                self.note_norm(norm);
            }
            Op::SelectiveScan { scan, input: _, gates: _, output: _ } => {
                let SelectiveScan { heads, groups, head_dim, state_dim, time_limits, norm, state: _, parameters: _ } =
                    scan;
                self.note_counts("selective_scan", [heads, groups, head_dim, state_dim]);
                // JSON has no infinity.
                self.note("time_step_limit", time_limits.map(|limit| limit.min(f32::MAX)));
                self.note_norm(norm);
            }
            Op::Route { routing, logits: _, routes: _ } => self.note_routing(routing),
            // The routing is noted with the op that made the routes.
            Op::Combine { routing: _, scales: _, accumulate: _, routes: _, chosen: _, shared: _, output: _ } => {}
            // Only some values of `weights` need it.
            Op::Reorder { order: _, input: _, output: _ } => {}
            Op::Given { is_from_table: _, output: _ }
            | Op::Reshape { input: _, output: _ }
            | Op::Snake { parameters: _, input: _, output: _ }
            | Op::WriteCache { cache: _, value: _ }
            | Op::Pool { input: _, output: _ } => {}
        }
    }

    fn note_norm(&mut self, Norm { kind, epsilon, gain: _ }: Norm) {
        match kind {
            NormKind::Rms => self.note("rms_norms", [epsilon]),
            NormKind::Layer { bias: _ } => self.note("layer_norms", [epsilon]),
        }
    }

    fn note_linear(&mut self, Linear { norm, projection, factor, epilogue, experts, first_output }: Linear) {
        let Projection { matrix: _, bias: _ } = projection;
        // Under some values of `weights` a product takes several ops, which are alike.
        if first_output > 0 {
            return;
        }
        if let Some(norm) = norm {
            self.note_norm(norm);
        }
        if factor != 1.0 {
            self.note("multipliers", [factor]);
        }
        if let Some(Experts { routing, own_inputs, routes: _ }) = experts {
            self.note_counts("expert_products", [routing.experts, own_inputs.into()]);
        }
        let function = match epilogue {
            Epilogue::Store | Epilogue::Accumulate => return,
            Epilogue::Activate(function) | Epilogue::Gate(function) => function,
        };
        let (number, name) = match function {
            Activation::Silu => (0, "silu"),
            Activation::Gelu => (1, "gelu"),
            Activation::GeluTanh => (2, "gelu_tanh"),
            Activation::Relu => (3, "relu"),
            Activation::ClampedSilu { slope, limit } => {
                self.note("clamped_gates", [slope, limit]);
                (4, "clamped_silu")
            }
            Activation::Tanh { cap } => {
                self.logit_cap = cap;
                return self.note("caps", [cap]);
            }
        };
        self.activation = name.into();
        self.note_counts("activations", [number]);
    }

    fn note_attention(&mut self, attention: Attention) {
        let Attention {
            heads,
            rope,
            scale,
            causal,
            window,
            head_norm,
            gate,
            bias,
            cache,
            is_shared,
            query_growth,
            norms_values,
            sinks: _,
        } = attention;
        let window = window.unwrap_or(0);
        let rope = rope.map_or(-1, |rope| rope.index() as i64);
        self.attention.push([window as i64 as f32, rope as f32, scale]);
        let [bias, reach] = match bias {
            None => [0, 0],
            Some(ScoreBias::Slopes(_)) => [1, 0],
            Some(ScoreBias::Table { reach, entries: _ }) => [2, reach],
        };
        let gate = match gate {
            None => 0,
            Some(OutputGate::EachElement) => 1,
            Some(OutputGate::EachHead) => 2,
        };
        self.note_counts("attention", [heads, window, causal.into(), gate, bias, reach]);
        if is_shared {
            self.note_counts("shared_caches", [self.attention.len() - 1, cache.index()]);
        }
        if norms_values {
            self.note_counts("value_norms", [self.attention.len() - 1]);
        }
        if let Some(QueryGrowth { rate, period }) = query_growth {
            self.note("query_growth", [rate, period as i64 as f32]);
        }
        if let Some(norm) = head_norm {
            self.note_norm(norm);
        }
    }

    fn note_routing(&mut self, Routing { experts, choices, normalize, has_shared, grouping }: Routing) {
        self.note_counts("routing", [experts, choices, normalize.into(), has_shared.into()]);
        if let Some(Grouping { groups, kept_groups, scale, least_total, biases: _ }) = grouping {
            self.note_counts("expert_groups", [groups, kept_groups]);
            self.note("expert_groups", [scale]);
            if least_total != Grouping::USUAL_LEAST_TOTAL {
                self.note("least_totals", [least_total]);
            }
        }
    }

    /// The first thing in which this saved one differs from a model's `own`, given the same weights and adapter.
    pub fn difference(&self, own: &Self) -> Option<String> {
        let Self {
            vocab_size,
            hidden_size,
            full_caches,
            window_caches,
            states,
            ropes,
            attention,
            norm_epsilon,
            activation,
            logit_cap,
            settings,
            conventions,
            architecture: _,
            weights: _,
            lora: _,
            tokenizer: _,
        } = self;
        let parts = [
            ("sizes", (*vocab_size, *hidden_size) == (own.vocab_size, own.hidden_size)),
            ("caches", (full_caches, window_caches, states) == (&own.full_caches, &own.window_caches, &own.states)),
            ("RoPE", are_close(&ropes.concat(), &own.ropes.concat())),
            ("attention", are_close(attention.as_flattened(), own.attention.as_flattened())),
            ("norms", are_close(&[*norm_epsilon], &[own.norm_epsilon])),
            ("activations", *activation == own.activation && are_close(&[*logit_cap], &[own.logit_cap])),
            ("way of reading the weights", conventions.is_none() || *conventions == own.conventions),
        ];
        if let Some((part, _)) = parts.iter().find(|(_, is_same)| !is_same) {
            return Some((*part).into());
        }
        let (saved, own) = settings.as_ref().zip(own.settings.as_ref())?;
        saved.keys().chain(own.keys()).find(|&kind| saved.get(kind) != own.get(kind)).map(|kind| kind.replace('_', " "))
    }
}

/// Numbers that come from powers or logarithms may differ in their last bits from one platform to another.
fn are_close(saved: &[f32], own: &[f32]) -> bool {
    saved.len() == own.len() && saved.iter().zip(own).all(|(saved, own)| (saved - own).abs() <= 1e-5 * saved.abs())
}
