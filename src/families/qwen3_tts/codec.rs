//! The decoder of Qwen3-TTS's 12 Hz codec: a windowed transformer over frames, and then convolutions that give a frame
//! more and more rows, until those are samples.
//!
//! The decoder is causal throughout, so with its states it takes frames as they come. Rounding would be heard, so its
//! weights stay floats.

use serde_json::json;

use super::{Voice, causal};
use crate::error::Result;
use crate::families::family::Sources;
use crate::formats::file_names::CONFIG;
use crate::formats::{Checkpoint, Config, Tensor};
use crate::ir::{Activation, ConvolutionForm, Epilogue, Graph, ProgramId, ValueId};
use crate::nn::roles::FINAL_NORM;
use crate::nn::{AttentionSpec, MatrixSource, MlpSpec, ModelSpec, Module, Net, Scope, Tensors};
use crate::options::{Kv, Precision, Weights};
use crate::quant::Recipe;

const FOLDER: &str = "speech_tokenizer";
const MODEL_TYPE: &str = "qwen3_tts_tokenizer_12hz";

/// The frames in a step. Each takes about 12 MB of activations.
const STEP_FRAMES: usize = 8;

const MAX_FRAME_SAMPLES: usize = 4096;
const TAPS: usize = 7;
const DILATIONS: [usize; 3] = [1, 3, 9];

pub struct Codec {
    pub graph: Graph,
    pub sources: Vec<MatrixSource>,
    /// Takes the codebook's row for a frame's first code, and then the sum of the others'. Gives the samples.
    pub program: ProgramId,
    pub sample_rate: usize,
}

/// With the codec come the rows of all groups' codes, which are looked up where the codes are picked.
pub fn build(sources: &Sources<'_>, voice: &Voice, recipe: Recipe) -> Result<(Codec, Tensor)> {
    let Sources { folder, options, open, .. } = *sources;
    let folder = folder.subfolder(FOLDER)?;
    let whole = folder.required_config(CONFIG)?;
    if whole.get::<String>("model_type")?.is_some_and(|name| name != MODEL_TYPE) {
        return Err(whole.unsupported("model_type", MODEL_TYPE));
    }
    let config = whole.section("decoder_config")?.ok_or_else(|| whole.invalid("decoder_config", "is missing"))?;
    let config = config.with_defaults(json!({
        "codebook_size": 2048, "latent_dim": 1024, "hidden_size": 1024, "intermediate_size": 3072,
        "num_hidden_layers": 8, "num_attention_heads": 16, "num_key_value_heads": 16, "rms_norm_eps": 1e-5,
        "max_position_embeddings": 8000, "sliding_window": 72, "num_quantizers": 16, "upsampling_ratios": [2, 2],
        "upsample_rates": [8, 5, 4, 3], "decoder_dim": 1536,
    }));
    let checkpoint = open(&folder, &whole)?;
    let scope = Scope::new(&checkpoint).at("decoder");

    let exact = options.precision == Some(Precision::Exact);
    let mut graph = Graph::new(STEP_FRAMES, if exact { Kv::F32 } else { Kv::F16 }, exact);
    graph.has_guards = options.guards.unwrap_or(false);
    let is_float = recipe.floats().is_some();
    let mut net =
        Net::new(&mut graph, Recipe { weights: if is_float { recipe.weights } else { Weights::Stored }, ..recipe });
    let codebooks = codebooks(&config, &scope.at("quantizer"), voice)?;
    let program = layers(&config, &scope, &mut net, codebooks.cols)?;
    let sources = net.sources;
    let sample_rate = whole.size_or("output_sample_rate", 24_000)?;
    Ok((Codec { graph, sources, program, sample_rate }, codebooks))
}

fn codebooks(config: &Config, scope: &Scope<'_>, voice: &Voice) -> Result<Tensor> {
    let size = config.size("codebook_size")?;
    let width = config.count("codebook_dim")?.div_ceil(2);
    if config.size("num_quantizers")? != voice.groups || size < voice.first_codes.max(voice.later_codes) {
        return Err(
            config.invalid("num_quantizers", "or `codebook_size` doesn't suit the talker: are they of one model?")
        );
    }
    let book = |group: usize| {
        let (name, codes) = match group.checked_sub(1) {
            None => ("rvq_first.vq.layers.0._codebook".into(), voice.first_codes),
            Some(index) => (format!("rvq_rest.vq.layers.{index}._codebook"), voice.later_codes),
        };
        let scope = scope.at(name);
        let mean = |count: &f32| count.max(1e-5).recip();
        let factors = Vec::from_iter(scope.values("cluster_usage", &[size])?.iter().map(mean));
        Ok(scope.tensor("embedding_sum", &[size, width])?.scaled(&factors).mapped(codes, Some))
    };
    Ok(Tensor::stacked((0..voice.groups).map(book).collect::<Result<Vec<_>>>()?))
}

fn layers(config: &Config, scope: &Scope<'_>, net: &mut Net<'_>, book_width: usize) -> Result<ProgramId> {
    let width = config.count("codebook_dim")?;
    let latent = config.count("latent_dim")?;
    let mut channels = config.count("decoder_dim")?;
    let ratios: Vec<usize> = config.require("upsampling_ratios")?;
    let rates: Vec<usize> = config.require("upsample_rates")?;
    let samples = ratios.iter().chain(&rates).fold(1, |product: usize, &rate| product.saturating_mul(rate));
    if !(1..=MAX_FRAME_SAMPLES).contains(&samples) || ratios.len() > 12 || rates.len() > channels.ilog2() as usize {
        let problem =
            format!("and `upsampling_ratios` must give a frame 1 to {MAX_FRAME_SAMPLES} samples, in a few steps");
        return Err(config.invalid("upsample_rates", &problem));
    }

    let projection = |name| scope.at("quantizer").at(name).tensor("output_proj.weight", &[width, book_width, 1]);
    let side_by_side = Tensor::stacked([projection("rvq_first")?, projection("rvq_rest")?]).gathered(
        [width, 2 * book_width],
        move |row| row * book_width,
        |col| col / book_width * width * book_width + col % book_width,
    );
    let mut x = net.program.given(2 * book_width);
    x = net.linear(x, None, side_by_side.into(), Epilogue::Store);
    x = convolve(&scope.at("pre_conv"), net, x, latent, 3, 1)?;
    x = transformer(config, scope.checkpoint, net, x)?;
    for (index, &ratio) in ratios.iter().enumerate() {
        let stage = scope.at("upsample").at(index);
        x = stretch(&stage.at(0), net, x, latent, ratio, 1)?;
        conv_next(&stage.at(1), net, x)?;
    }

    let scope = scope.at("decoder");
    x = convolve(&scope.at(0), net, x, channels, TAPS, 1)?;
    for (index, &rate) in (1..).zip(&rates) {
        let block = scope.at(index).at("block");
        channels /= 2;
        x = snake(&block.at(0), net, x)?;
        x = stretch(&block.at(1), net, x, channels, rate, 2)?;
        for (unit, dilation) in (2..).map(|unit| block.at(unit)).zip(DILATIONS) {
            let mut branch = snake(&unit.at("act1"), net, x)?;
            branch = convolve(&unit.at("conv1"), net, branch, channels, TAPS, dilation)?;
            branch = snake(&unit.at("act2"), net, branch)?;
            net.add_linear(x, branch, unit.at("conv2.conv").kernel(channels, channels, 1)?);
        }
    }
    x = snake(&scope.at(rates.len() + 1), net, x)?;
    x = convolve(&scope.at(rates.len() + 2), net, x, 1, TAPS, 1)?;
    let frames = net.program.reshape(x, 1);
    let result = net.program.pool(frames);
    Ok(net.program.finish("codec", &[result], STEP_FRAMES))
}

fn transformer(config: &Config, checkpoint: &Checkpoint, net: &mut Net<'_>, input: ValueId) -> Result<ValueId> {
    // The transformer is given rows, so it has no vocabulary, and any number of them, so its window always counts.
    let config = &config.with(json!({"vocab_size": 1}));
    let attention = AttentionSpec { window: Some(config.size("sliding_window")?), ..AttentionSpec::read(config)? };
    let spec =
        causal(ModelSpec::decoder(config, attention.biased_by(config, "attention_bias")?, MlpSpec::read(config)?)?)?;
    let mut spec = ModelSpec { positions: usize::MAX, roots: &["decoder.pre_transformer."], ..spec };
    spec.layers.iter_mut().for_each(|layer| layer.has_scales = true);

    let scope = Scope::new(checkpoint).at("decoder.pre_transformer");
    let tensors = Tensors::of_model(&spec, checkpoint);
    let width = net.graph()[input].width;
    let mut x = net.linear(input, None, scope.linear("input_proj", spec.hidden, width)?, Epilogue::Store);
    for (layer, tensors) in tensors.layers() {
        x = layer.build(&tensors, net, x)?;
    }
    let norm = tensors.norm(FINAL_NORM, net)?;
    Ok(net.linear(x, Some(norm), scope.linear("output_proj", width, spec.hidden)?, Epilogue::Store))
}

/// Adds to `x`.
fn conv_next(scope: &Scope<'_>, net: &mut Net<'_>, x: ValueId) -> Result<()> {
    let width = net.graph()[x].width;
    let mut branch = net.convolve(x, scope.filter("dwconv.conv", width, TAPS)?, ConvolutionForm::Plain);
    branch = net.norm(branch, scope.layer_norm("norm", width, 1e-6)?);
    branch = net.linear(branch, None, scope.linear("pwconv1", 4 * width, width)?, Epilogue::Activate(Activation::Gelu));
    net.add_linear(x, branch, scope.linear("pwconv2", width, 4 * width)?.scaled(&scope.values("gamma", &[width])?));
    Ok(())
}

fn snake(scope: &Scope<'_>, net: &mut Net<'_>, x: ValueId) -> Result<ValueId> {
    let width = net.graph()[x].width;
    let frequencies = scope.values("alpha", &[width])?.into_iter().map(f32::exp);
    let sizes = scope.values("beta", &[width])?.into_iter().map(|log| (log.exp() + 1e-9).recip());
    let parameters = net.graph().add(frequencies.chain(sizes).collect::<Vec<_>>());
    Ok(net.program.snake(x, parameters))
}

fn convolve(
    scope: &Scope<'_>,
    net: &mut Net<'_>,
    x: ValueId,
    outputs: usize,
    taps: usize,
    dilation: usize,
) -> Result<ValueId> {
    let module = scope.at("conv").kernel(outputs, net.graph()[x].width, taps)?;
    let unfolded = net.program.unfold(x, taps, dilation);
    Ok(net.linear(unfolded, None, module, Epilogue::Store))
}

/// A transposed convolution, which makes `rate` rows of each. Those depend on the last `taps` rows.
fn stretch(
    scope: &Scope<'_>,
    net: &mut Net<'_>,
    x: ValueId,
    outputs: usize,
    rate: usize,
    taps: usize,
) -> Result<ValueId> {
    let shape = net.graph()[x];
    let len = taps * rate;
    let weights = scope.tensor("conv.weight", &[shape.width, outputs, len])?.gathered(
        [rate * outputs, taps * shape.width],
        move |row| row % outputs * len + row / outputs,
        // An older row has come further through the kernel.
        |col| col % shape.width * outputs * len + (taps - 1 - col / shape.width) * rate,
    );
    let module = Module { bias: Some(scope.values("conv.bias", &[outputs])?.repeat(rate)), ..weights.into() };
    let input = if taps > 1 { net.program.unfold(x, taps, 1) } else { x };
    let wide = net.linear(input, None, module, Epilogue::Store);
    Ok(net.program.reshape(wide, shape.rows.each() * rate))
}
