//! The encoder's and the decoder's ops.

use super::{Layer, ROW_FRAMES, layer};
use crate::error::Result;
use crate::formats::Config;
use crate::ir::{
    Activation, Attention, Cache, CacheId, Epilogue, Linear, MatrixId, ProgramId, Projection, Store, ValueId,
};
use crate::nn::roles::EMBEDDINGS;
use crate::nn::{AttentionSpec, MlpSpec, Module, Net, STEP_LOGITS, Scope, Tensors};
use crate::quant::Rounding;

const EPSILON: f32 = 1e-5;
const TAPS: usize = 3;
const HEAD: &str = "proj_out.weight";

#[derive(Clone, Copy)]
pub struct Programs {
    /// Is given each row's frames of the log-mel. It has no result but the source that it writes.
    pub encoder: ProgramId,
    /// Gives logits.
    pub decoder: ProgramId,
}

pub fn build(tensors: &Tensors<'_>, net: &mut Net<'_>, embeddings: MatrixId) -> Result<Programs> {
    let config = &tensors.spec.config;
    let checkpoint = tensors.checkpoint;
    let embeddings_name = &tensors.get(EMBEDDINGS).name;
    let whole = Scope::new(checkpoint);
    let root = if embeddings_name.starts_with("model.") { whole.at("model") } else { whole.clone() };
    let mut writer = Writer { net, config, width: tensors.spec.hidden };

    let decoder_layer = layer(config, "decoder")?;
    let depth = config.count("decoder_layers")?;
    let sources = Vec::from_iter((0..depth).map(|_| writer.cache(&decoder_layer.attention, Store::Source)));
    let heard = writer.encoder(&root.at("encoder"), sources[0])?;
    for (index, &source) in sources.iter().enumerate() {
        let scope = root.at("decoder.layers").at(index).at("encoder_attn");
        let module = Module::stacked(writer.keys_and_values(&scope)?);
        let heads = writer.net.linear(heard, None, module, Epilogue::Store);
        writer.net.program.write_cache(heads, source);
    }
    let encoder = writer.net.program.finish("hear", &[], 1);

    let hidden = writer.decoder(&root.at("decoder"), &decoder_layer, embeddings, &sources)?;
    let is_tied =
        config.flag("tie_word_embeddings")? && (!checkpoint.has(HEAD) || checkpoint.is_copy(HEAD, embeddings_name)?);
    let matrix = match is_tied {
        true => embeddings,
        false => net.vocabulary(whole.tensor(HEAD, &[tensors.spec.vocab, tensors.spec.hidden])?),
    };
    net.make_head(matrix);
    let logits =
        net.program.linears(&[(hidden, Linear::new(None, Projection { matrix, bias: None }, Epilogue::Store))]);
    Ok(Programs { encoder, decoder: net.program.finish("write", &[logits], STEP_LOGITS) })
}

struct Writer<'a, 'net> {
    net: &'a mut Net<'net>,
    config: &'a Config,
    width: usize,
}

impl Writer<'_, '_> {
    /// Its layers borrow the `spare` cache, which is written only after them, unless their heads have another shape.
    fn encoder(&mut self, scope: &Scope<'_>, spare: CacheId) -> Result<ValueId> {
        let Layer { attention, mlp } = layer(self.config, "encoder")?;
        let positions = self.config.count("max_source_positions")?;
        let graph = self.net.graph();
        graph.max_rows = graph.max_rows.max(positions);
        let cache =
            if graph[spare].kv_heads == attention.heads { spare } else { self.cache(&attention, Store::Source) };

        let mut x = self.net.program.given(ROW_FRAMES * self.config.count("num_mel_bins")?);
        x = self.net.program.reshape(x, ROW_FRAMES);
        // The first matrix is small, and its rows aren't whole blocks.
        x = self.convolve(&scope.at("conv1"), x, 1, Rounding::Never)?;
        x = self.convolve(&scope.at("conv2"), x, ROW_FRAMES, Rounding::Usual)?;
        self.net.add_positions(x, scope.table("embed_positions", positions, self.width)?, 0);
        for index in 0..self.config.count("encoder_layers")? {
            let scope = scope.at("layers").at(index);
            let op = Attention { causal: false, ..Attention::new(cache, attention.heads, attention.scale) };
            self.attend(&scope, "self_attn", x, op)?;
            self.feed_forward(&scope, x, mlp)?;
        }
        self.norm(scope, "layer_norm", x)
    }

    /// Gives the outputs' hidden states.
    fn decoder(
        &mut self,
        scope: &Scope<'_>,
        layer: &Layer,
        embeddings: MatrixId,
        sources: &[CacheId],
    ) -> Result<ValueId> {
        let AttentionSpec { heads, scale, .. } = layer.attention;
        // transformers reads `scale_embedding`, but never applies it.
        let x = self.net.program.embed(embeddings, 1.0);
        let positions = scope.table("embed_positions", self.config.count("max_target_positions")?, self.width)?;
        self.net.add_positions(x, positions, 0);
        for (index, &source) in sources.iter().enumerate() {
            let scope = scope.at("layers").at(index);
            let cache = self.cache(&layer.attention, Store::Full);
            self.attend(&scope, "self_attn", x, Attention::new(cache, heads, scale))?;
            let cross = Attention { is_shared: true, causal: false, ..Attention::new(source, heads, scale) };
            self.attend(&scope, "encoder_attn", x, cross)?;
            self.feed_forward(&scope, x, layer.mlp)?;
        }
        let wanted = self.net.program.pool(x);
        self.norm(scope, "layer_norm", wanted)
    }

    fn cache(&mut self, attention: &AttentionSpec, store: Store) -> CacheId {
        self.net.graph().add(Cache { kv_heads: attention.heads, head_dim: attention.head_dim, store })
    }

    fn norm(&mut self, scope: &Scope<'_>, name: &str, x: ValueId) -> Result<ValueId> {
        Ok(self.net.norm(x, scope.layer_norm(name, self.width, EPSILON)?))
    }

    /// A centred convolution, and its GELU.
    fn convolve(&mut self, scope: &Scope<'_>, x: ValueId, stride: usize, rounding: Rounding) -> Result<ValueId> {
        let inputs = self.net.graph()[x].width;
        let kernel = scope.kernel(self.width, inputs, TAPS)?;
        let surrounded = self.net.program.surround(x, stride);
        Ok(self.net.linear(
            surrounded,
            None,
            Module { rounding: vec![rounding], ..kernel },
            Epilogue::Activate(Activation::Gelu),
        ))
    }

    /// Keys have no bias.
    fn keys_and_values(&self, scope: &Scope<'_>) -> Result<[Module; 2]> {
        Ok([scope.table("k_proj", self.width, self.width)?.into(), scope.linear("v_proj", self.width, self.width)?])
    }

    /// Adds to `x`.
    fn attend(&mut self, layer: &Scope<'_>, name: &str, x: ValueId, attention: Attention) -> Result<()> {
        let scope = layer.at(name);
        let mut modules = vec![scope.linear("q_proj", self.width, self.width)?];
        if !attention.is_cross() {
            modules.extend(self.keys_and_values(&scope)?);
        }
        let normed = self.norm(layer, &format!("{name}_layer_norm"), x)?;
        let heads = self.net.linear(normed, None, Module::stacked(modules), Epilogue::Store);
        let attended = self.net.program.attention(heads, attention);
        self.net.add_linear(x, attended, scope.linear("out_proj", self.width, self.width)?);
        Ok(())
    }

    /// Adds to `x`.
    fn feed_forward(&mut self, layer: &Scope<'_>, x: ValueId, mlp: MlpSpec) -> Result<()> {
        let normed = self.norm(layer, "final_layer_norm", x)?;
        let up = layer.linear("fc1", mlp.inner, self.width)?;
        let inner = self.net.linear(normed, None, up, Epilogue::Activate(mlp.activation));
        self.net.add_linear(x, inner, layer.linear("fc2", self.width, mlp.inner)?);
        Ok(())
    }
}
