//! A model as its family describes it. Building, GGUF files and the quantiser all read this description.

use std::sync::Arc;

use super::{Block, ClassifierSpec, LayerInputsSpec, LayerSpec, Net, Role, RopeSpec, Tensors};
use crate::error::Result;
use crate::formats::Config;
use crate::ir::{ScoreBias, ValueId};

/// Entries of a config's `layer_types`.
pub const FULL: &str = "full_attention";
pub const SLIDING: &str = "sliding_attention";

pub struct ModelSpec {
    /// With the family's defaults.
    pub config: Config,
    pub vocab: usize,
    /// Otherwise its programs are given all their rows, and the vocabulary is zeros.
    pub has_tokens: bool,
    pub hidden: usize,
    /// The most tokens in a sequence.
    pub positions: usize,
    pub is_causal: bool,
    pub norm: NormSpec,
    pub embedding_scale: f32,
    /// Multiplies what each block adds to the residual.
    pub residual_scale: f32,
    pub logit_scale: f32,
    pub position_encoding: Option<Box<dyn PositionEncoding>>,
    pub has_embedding_norm: bool,
    pub layer_inputs: Option<LayerInputsSpec>,
    pub layers: Vec<LayerSpec>,
    /// What the layers are where the family says no more. A GGUF file's sizes are of this layer.
    pub usual_layer: LayerSpec,
    /// The RoPE of the usual layer.
    pub rope: Option<Arc<RopeSpec>>,
    pub has_final_norm: bool,
    pub head: Head,
    /// Any other matrices outside the layers, with their shapes.
    pub own_matrices: Vec<(Role, [usize; 2])>,
    pub classifier: Option<ClassifierSpec>,
    /// Checkpoints may have one more usual layer that [drafts tokens](super::prediction_head).
    pub has_prediction_head: bool,

    /// The prefixes that a checkpoint's tensors may have, but for the head's. The first is the usual one.
    pub roots: &'static [&'static str],
    /// The module that lists the layers.
    pub layer_list: &'static str,
    /// The roles that have another name than their usual one in a folder. Of several names for one role, the first
    /// that the checkpoint has is taken.
    pub names: Vec<(Role, &'static str)>,
    /// A folder has the layers' matrices as `[input, output]`.
    pub is_transposed: bool,
}

#[derive(Clone, Copy)]
pub struct NormSpec {
    pub form: NormForm,
    pub epsilon: f32,
}

#[derive(Clone, Copy, PartialEq)]
pub enum NormForm {
    Rms,
    /// An RMS norm that scales by 1 + w.
    RmsPlusOne,
    Layer,
    LayerWithoutBias,
}

#[derive(Clone, Copy)]
pub enum Head {
    None,
    /// Logits for the next token, if the model is causal.
    Tokens {
        is_tied: bool,
        cap: Option<f32>,
    },
}

/// A way other than RoPE to tell a model its tokens' positions.
pub trait PositionEncoding {
    fn declare(&self, _tensors: &mut Tensors<'_>) {}

    /// May add to the embedded tokens `x`, and may give a bias for the scores of every layer.
    fn build(&self, tensors: &Tensors<'_>, net: &mut Net<'_>, x: ValueId) -> Result<Option<ScoreBias>>;
}

/// The config's `layer_types`, or else those that `rule` gives. Each is [`FULL`] or one of the `known`.
pub fn layer_types(
    config: &Config,
    depth: usize,
    known: &[&str],
    rule: impl Fn(usize) -> &'static str,
) -> Result<Vec<String>> {
    let types: Option<Vec<String>> = config.get("layer_types")?;
    let types = types.unwrap_or_else(|| (0..depth).map(|index| rule(index).into()).collect());
    let known = [known, &[FULL]].concat();
    if types.len() != depth {
        return Err(config.invalid("layer_types", &format!("must have an entry for each of {depth} layers")));
    }
    if !types.iter().all(|name| known.contains(&name.as_str())) {
        return Err(config.unsupported("layer_types", &known.join(", ")));
    }
    Ok(types)
}

impl NormSpec {
    pub fn read(form: NormForm, config: &Config, epsilon_key: &str, usual_epsilon: f32) -> Result<Self> {
        Ok(Self { form, epsilon: config.positive(epsilon_key)?.unwrap_or(usual_epsilon) })
    }
}

impl ModelSpec {
    /// A causal model with `depth` layers that are alike, for a family whose config has its own names for sizes.
    pub fn new(config: &Config, hidden: usize, positions: usize, layer: LayerSpec, depth: usize) -> Result<Self> {
        Ok(Self {
            config: config.clone(),
            vocab: config.size("vocab_size")?,
            has_tokens: true,
            hidden,
            positions,
            is_causal: true,
            norm: NormSpec { form: NormForm::Rms, epsilon: 1e-6 },
            embedding_scale: 1.0,
            residual_scale: 1.0,
            logit_scale: 1.0,
            position_encoding: None,
            has_embedding_norm: false,
            layer_inputs: None,
            layers: vec![layer.clone(); depth],
            rope: layer.attention().and_then(|attention| attention.rope.clone()),
            usual_layer: layer,
            has_final_norm: true,
            head: Head::Tokens { is_tied: config.flag("tie_word_embeddings")?, cap: None },
            own_matrices: Vec::new(),
            classifier: ClassifierSpec::of_decoder(config)?,
            has_prediction_head: false,
            // As a causal model, in each kind of multimodal one, or as a bare one.
            roots: &[
                "model.",
                "model.language_model.",
                "model.text_model.",
                "language_model.model.",
                "language_model.",
                "",
            ],
            layer_list: "layers",
            names: Vec::new(),
            is_transposed: false,
        })
    }

    /// The common decoder, by the usual keys of a config: layers that are alike, with an RMS norm before each block.
    pub fn decoder(config: &Config, mixer: impl Into<Block>, feed_forward: impl Into<Block>) -> Result<Self> {
        let hidden = config.size("hidden_size")?;
        let positions = config.size("max_position_embeddings")?;
        let layer = LayerSpec::new(mixer, feed_forward);
        let spec = Self::new(config, hidden, positions, layer, config.count("num_hidden_layers")?)?;
        Ok(Self {
            positions: positions.max(spec.rope.as_ref().map_or(0, |rope| rope.reach)),
            is_causal: config.get("is_causal")?.unwrap_or(true),
            norm: NormSpec::read(NormForm::Rms, config, "rms_norm_eps", 1e-6)?,
            ..spec
        })
    }

    /// Gives each layer the mixer of its type, by the config's `layer_types` or else by `rule`. Layers of the type
    /// [`FULL`] keep theirs.
    pub fn set_mixers(&mut self, mixers: &[(&str, Block)], rule: impl Fn(usize) -> &'static str) -> Result<()> {
        let known: Vec<_> = mixers.iter().map(|(name, _)| *name).collect();
        let types = layer_types(&self.config, self.layers.len(), &known, rule)?;
        for (layer, name) in self.layers.iter_mut().zip(types) {
            if let Some((_, mixer)) = mixers.iter().find(|(known, _)| *known == name) {
                layer.mixer = mixer.clone();
            }
        }
        Ok(())
    }

    /// Refuses a config that asks for attention both ways, unless the model has it.
    pub fn check_direction(&self) -> Result<()> {
        let config = &self.config;
        let is_bidirectional = config.flag("use_bidirectional_attention")?;
        let is_switched_off = config.get("is_causal")? == Some(false);
        let is_full = |layer: &LayerSpec| layer.attention().is_some() && layer.window().is_none();
        if self.is_causal && (is_switched_off || is_bidirectional) {
            let key = if is_switched_off { "is_causal" } else { "use_bidirectional_attention" };
            return Err(config.unsupported(key, "only causal attention in this family"));
        }
        let is_decoder = matches!(self.head, Head::Tokens { .. });
        if is_decoder && is_switched_off && !is_bidirectional && !self.layers.iter().all(is_full) {
            return Err(config.unsupported("is_causal", "it only where every layer has full attention"));
        }
        Ok(())
    }
}
