//! From a model's spec to the programs that the engine runs.

use super::module::NormModule;
use super::roles::{EMBEDDING_NORM, EMBEDDINGS, FINAL_NORM, HEAD, VECTOR_PROJECTION};
use super::{Classifier, Head, ModelSpec, Module, Net, NormForm, Scope, Tensors, TokenHead};
use crate::error::{Result, ensure};
use crate::formats::{Checkpoint, Dense, EmbedderConfig, Tensor};
use crate::ir::{
    Activation, Epilogue, Linear, MatrixId, Norm, Op, ProgramBuilder, ProgramId, Projection, STEP_ROWS, ValueId,
};
use crate::quant::Rounding;

/// The rows of logits in one step.
pub const STEP_LOGITS: usize = 64;

/// A model that sees a whole text at once takes it in one step, so its activations grow with this.
const MAX_WHOLE_TEXT: usize = 16 << 10;

/// The results of a decoder's programs. Other programs have one.
pub const HIDDEN: usize = 0;
pub const LOGITS: usize = 1;
pub const FIRST_TRACE: usize = 2;

/// A linear module on pooled vectors.
pub(super) struct Stage {
    pub norm: Option<NormModule>,
    pub module: Module,
    pub activation: Option<Activation>,
}

/// What the engine needs to know of a model.
#[derive(Debug, Clone, Copy)]
pub struct Outline {
    /// The model predicts tokens one by one.
    pub is_decoder: bool,
    /// A text can be run in several steps.
    pub is_causal: bool,
    pub embeddings: MatrixId,
    pub vocab: usize,
    pub hidden: usize,
    pub layers: usize,
    pub positions: usize,
    /// A sequence of this length or more takes its RoPE's long frequencies at every position.
    pub long_from: Option<usize>,
    /// The most tokens in a text to embed or a pair to score.
    pub max_text: usize,
    /// Gives a decoder's hidden state and logits.
    pub forward: ProgramId,
    /// Gives each layer's output too, for one row.
    pub traced: ProgramId,
    /// Gives the means of token vectors.
    pub encode: ProgramId,
    /// Gives the embedding of each token.
    pub lookup: ProgramId,
    /// Takes pooled vectors as embedded rows.
    pub dense: Option<ProgramId>,
    pub classifier: Option<Classifier>,
    /// The model was trained with a head that classifies, whether or not that is loaded.
    pub is_classifier: bool,
}

/// Takes the tensors outside the layers.
pub fn build(tensors: &Tensors<'_>, net: &mut Net<'_>, embedder: &EmbedderConfig) -> Result<Outline> {
    let spec = tensors.spec;
    let ModelSpec { positions, is_causal, .. } = *spec;
    let embeddings = net.vocabulary(match spec.has_tokens {
        true => tensors.tensor(EMBEDDINGS)?,
        false => Tensor::computed(vec![0.0; spec.hidden], spec.hidden).mapped(spec.vocab, |_| Some(0)),
    });
    let output = layers(tensors, net, embeddings)?;
    let layers = net.program.ops().to_vec();
    let max_text = embedder.max_tokens.unwrap_or(positions).min(positions);
    let max_text = if is_causal { max_text } else { max_text.min(MAX_WHOLE_TEXT) };
    let rows = if is_causal { net.graph().max_rows } else { STEP_ROWS.max(max_text) };
    net.graph().max_rows = rows;

    let final_norm = spec.has_final_norm.then(|| tensors.norm(FINAL_NORM, net)).transpose()?;
    let normed = final_norm.map_or(output, |norm| net.program.norm(output, norm));
    let mut pooled = net.program.pool(normed);
    if spec.own_matrices.iter().any(|&(role, _)| role == VECTOR_PROJECTION) {
        ensure!(
            embedder.dense.is_empty(),
            Unsupported,
            "this model projects its vectors itself: remove its Dense modules"
        );
        pooled = net.linear(pooled, None, tensors.module(VECTOR_PROJECTION)?, Epilogue::Store);
    }
    let encode = net.program.finish("encode", &[pooled], rows);

    let embedded = net.program.embed(embeddings, spec.embedding_scale);
    let picked = net.program.pool(embedded);
    let lookup = net.program.finish("lookup", &[picked], STEP_ROWS);

    let stages = dense_stages(&embedder.dense, spec.hidden)?;
    let outline = Outline {
        is_decoder: false,
        is_causal,
        embeddings,
        vocab: spec.vocab,
        hidden: spec.hidden,
        layers: net.layer_ends.len(),
        positions,
        long_from: spec.rope.as_ref().and_then(|rope| rope.long_from),
        max_text,
        forward: encode,
        traced: encode,
        encode,
        lookup,
        dense: (!stages.is_empty()).then(|| pooled_program(net, "dense", embeddings, stages)),
        classifier: None,
        is_classifier: embedder.classifier.is_some(),
    };
    let matrix = match tensors.token_head(embedder)? {
        TokenHead::Absent => return Ok(outline),
        TokenHead::Embeddings => embeddings,
        TokenHead::Own => net.vocabulary(tensors.tensor(HEAD)?),
    };
    net.make_head(matrix);
    let epilogue = match spec.head {
        Head::Tokens { cap: Some(cap), .. } => Epilogue::Activate(Activation::Tanh { cap }),
        _ => Epilogue::Store,
    };
    let linear = Linear { factor: spec.logit_scale, ..Linear::new(None, Projection { matrix, bias: None }, epilogue) };
    let head = DecoderHead { output, final_norm, linear };
    let [forward, traced] = head.programs(net, &layers);
    Ok(Outline { is_decoder: true, forward, traced, ..outline })
}

/// Writes the ops from the look-up of tokens to the last layer, and gives that layer's output.
fn layers(tensors: &Tensors<'_>, net: &mut Net<'_>, embeddings: MatrixId) -> Result<ValueId> {
    let spec = tensors.spec;
    if spec.norm.form == NormForm::RmsPlusOne {
        net.conventions.insert("gains less 1".into());
    }
    let table_rows = spec.layer_inputs.map(|inputs| inputs.table_rows(tensors, net)).transpose()?.flatten();
    let mut x = net.program.embed(embeddings, spec.embedding_scale);
    net.layer_inputs = spec.layer_inputs.map(|inputs| inputs.build(tensors, net, x, table_rows)).transpose()?;
    if let Some(encoding) = &spec.position_encoding {
        net.score_bias = encoding.build(tensors, net, x)?;
    }
    if spec.has_embedding_norm {
        x = net.norm(x, tensors.norm_module(EMBEDDING_NORM)?);
    }
    for (layer, tensors) in tensors.layers() {
        x = layer.build(&tensors, net, x)?;
        net.end_layer(x);
    }
    Ok(x)
}

struct DecoderHead {
    output: ValueId,
    final_norm: Option<Norm>,
    linear: Linear,
}

impl DecoderHead {
    fn programs(&self, net: &mut Net<'_>, layers: &[Op]) -> [ProgramId; 2] {
        // Once the last cache or state is written, only the rows that give logits matter.
        let skippable = layers.iter().rev().take_while(|op| op.is_skippable()).count();
        let (for_all_rows, for_outputs) = layers.split_at(layers.len() - skippable);
        let program = &mut net.program;
        program.repeat(for_all_rows);
        let wanted = program.repeat_for_outputs(for_outputs, self.output);
        let results = self.results(program, wanted);
        let forward = program.finish("forward", &results, STEP_LOGITS);
        program.graph.programs[forward.index()].logits = Some(results[LOGITS]);

        let mut start = 0;
        let mut traces = Vec::new();
        for &(end, output) in &net.layer_ends {
            program.repeat(&layers[std::mem::replace(&mut start, end)..end]);
            traces.push(program.pool(output));
        }
        let wanted = program.pool(self.output);
        let results = [&self.results(program, wanted)[..], &traces].concat();
        [forward, program.finish("traced", &results, 1)]
    }

    fn results(&self, program: &mut ProgramBuilder<'_>, wanted: ValueId) -> [ValueId; 2] {
        let hidden = self.final_norm.map_or(wanted, |norm| program.norm(wanted, norm));
        [hidden, program.linears(&[(hidden, self.linear)])]
    }
}

pub(super) fn pooled_program(
    net: &mut Net<'_>,
    name: &'static str,
    embeddings: MatrixId,
    stages: Vec<Stage>,
) -> ProgramId {
    let given = net.program.embed(embeddings, 1.0);
    let pooled = net.program.pool(given);
    let value = add_stages(net, pooled, stages);
    net.program.finish(name, &[value], STEP_ROWS)
}

pub(super) fn add_stages(net: &mut Net<'_>, mut value: ValueId, stages: Vec<Stage>) -> ValueId {
    for Stage { norm, module, activation } in stages {
        let norm = norm.map(|norm| net.declare_norm(norm));
        let module = Module { rounding: vec![Rounding::Never], ..module };
        value = net.linear(value, norm, module, activation.map_or(Epilogue::Store, Epilogue::Activate));
    }
    value
}

fn dense_stages(modules: &[Dense], mut width: usize) -> Result<Vec<Stage>> {
    let stage = |Dense { folder, config }: &Dense| {
        if config.flag("use_residual")? {
            return Err(config.unsupported("use_residual", "a Dense module without one"));
        }
        for key in ["module_input_name", "module_output_name"] {
            if config.get::<String>(key)?.is_some_and(|name| name != "sentence_embedding") {
                return Err(config.unsupported(key, "sentence_embedding"));
            }
        }
        let class: Option<String> = config.get("activation_function")?;
        let activation = match class.as_deref().and_then(|class| class.rsplit('.').next()) {
            Some("Identity") => None,
            None | Some("Tanh") => Some(Activation::Tanh { cap: 1.0 }),
            Some("ReLU") => Some(Activation::Relu),
            Some("GELU") => Some(Activation::Gelu),
            Some("SiLU") => Some(Activation::Silu),
            Some(_) => return Err(config.unsupported("activation_function", "Identity, Tanh, ReLU, GELU, SiLU")),
        };
        let rows = config.size("out_features")?;
        let cols = std::mem::replace(&mut width, rows);
        let checkpoint = Checkpoint::open(folder, config)?;
        let module = match config.get("bias")?.unwrap_or(true) {
            true => Scope::new(&checkpoint).linear("linear", rows, cols)?,
            false => Scope::new(&checkpoint).table("linear", rows, cols)?.into(),
        };
        Ok(Stage { norm: None, module, activation })
    };
    modules.iter().map(stage).collect()
}
