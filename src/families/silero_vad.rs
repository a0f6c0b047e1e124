//! Silero's voice detector: a spectrum, four convolutions and an LSTM cell, for each 32 ms.
//!
//! A chunk is one row. Each convolution is padded within its chunk, so it is a plain matrix over the chunk's frames. The
//! host makes the spectrum, as it does a log-mel, and applies the cell's gates, so that a job's state is a few floats.

use std::sync::Arc;

use serde_json::json;

use super::Family;
use super::family::Sources;
use crate::error::Result;
use crate::formats::{Config, Folder, GenerationConfig, Tensor};
use crate::ir::{Activation, EMBEDDED, Epilogue, ProgramId, ValueId};
use crate::nn::{Head, LayerSpec, MlpSpec, ModelSpec, Module, Net, Outline, STEP_LOGITS, Scope, Tensors};
use crate::pipeline::{Detecting, Detector, Pipeline, PipelineBlueprint};
use crate::quant::Rounding;
use crate::step::{StepBuilder, StepResults};

pub const SILERO_VAD: Family = Family {
    pipeline: Some(pipeline),
    bare_file: Some("silero_vad_16k.safetensors"),
    ..Family::new(&["silero_vad"], describe, &[])
};

/// The samples of a chunk. As many more go before it, from the last chunk, and after it, mirrored.
const CHUNK: usize = 512;
const MARGIN: usize = 64;

/// The samples of a frame of the spectrum, and from one frame to the next.
const FRAME: usize = 256;
const HOP: usize = 128;
const FRAMES: usize = (CHUNK + 2 * MARGIN - FRAME) / HOP + 1;

const TAPS: usize = 3;
const STRIDES: [usize; 4] = [1, 2, 2, 1];

/// The convolutions' matrices are worked out whole, so their widths are bounded.
const MAX_WIDTH: usize = 512;

struct Silero {
    /// Takes a chunk's spectrum, and the cell's last output as an embedded row. Gives the cell's four gates.
    program: ProgramId,
    /// `[sample][real parts, imaginary parts]`
    basis: Vec<f32>,
    head: Vec<f32>,
    head_bias: f32,
}

/// The published file has no config, so these keys are our own.
fn describe(config: &Config) -> Result<ModelSpec> {
    let config = config
        .with_defaults(json!({"bins": 129, "narrow_size": 64, "hidden_size": 128}))
        .with(json!({"vocab_size": 1}));
    for key in ["bins", "narrow_size", "hidden_size"] {
        if config.size(key)? > MAX_WIDTH {
            return Err(config.unsupported(key, &format!("up to {MAX_WIDTH}")));
        }
    }
    let unused = LayerSpec::of_mixer(MlpSpec::ungated(1, Activation::Relu));
    let spec = ModelSpec::new(&config, config.size("hidden_size")?, 1, unused, 0)?;
    Ok(ModelSpec { has_tokens: false, has_final_norm: false, head: Head::None, classifier: None, ..spec })
}

fn pipeline(
    _: &Sources<'_>,
    tensors: &Tensors<'_>,
    net: &mut Net<'_>,
    outline: &mut Outline,
) -> Result<PipelineBlueprint> {
    let scope = Scope::new(tensors.checkpoint);
    let hidden = tensors.spec.hidden;
    let bins = tensors.spec.config.size("bins")?;
    let narrow = tensors.spec.config.size("narrow_size")?;

    let mut x = net.program.given(FRAMES * bins);
    let mut frames = FRAMES;
    for (number, (outputs, stride)) in (1..).zip([hidden, narrow, narrow, hidden].into_iter().zip(STRIDES)) {
        x = convolve(&scope.at(format!("conv{number}")), net, x, [frames, stride, outputs])?;
        frames = frames.div_ceil(stride);
    }
    let cell = |side: &str| -> Result<Module> {
        let weights = scope.tensor(&format!("lstm_cell.weight_{side}"), &[4 * hidden, hidden])?;
        Ok(unrounded(weights, scope.values(&format!("lstm_cell.bias_{side}"), &[4 * hidden])?))
    };
    let gates = net.linear(x, None, cell("ih")?, Epilogue::Store);
    let last_output = net.program.embed(outline.embeddings, 1.0);
    net.add_linear(gates, last_output, cell("hh")?);
    let gates = net.program.pool(gates);

    let by_bin = scope.values("stft_conv.weight", &[2 * bins, 1, FRAME])?;
    let silero = Silero {
        program: net.program.finish("detect", &[gates], STEP_LOGITS),
        basis: (0..FRAME).flat_map(|sample| by_bin[sample..].iter().step_by(FRAME)).copied().collect(),
        head: scope.values("final_conv.weight", &[1, hidden, 1])?,
        head_bias: scope.values("final_conv.bias", &[1])?[0],
    };
    Ok(PipelineBlueprint { components: Vec::new(), pipeline: Box::new(silero) })
}

/// The model is too small for rounding to save anything.
fn unrounded(weights: Tensor, bias: Vec<f32>) -> Module {
    Module { bias: Some(bias), rounding: vec![Rounding::Never], ..weights.into() }
}

/// A row of `x` has `frames` side by side, and so has one of the result.
fn convolve(
    scope: &Scope<'_>,
    net: &mut Net<'_>,
    x: ValueId,
    [frames, stride, outputs]: [usize; 3],
) -> Result<ValueId> {
    let cols = net.graph()[x].width;
    let inputs = cols / frames;
    let kernel = scope.values("weight", &[outputs, inputs, TAPS])?;
    let element = |row: usize, col: usize| {
        let tap = (col / inputs + 1).checked_sub(row / outputs * stride).filter(|&tap| tap < TAPS);
        tap.map_or(0.0, |tap| kernel[(row % outputs * inputs + col % inputs) * TAPS + tap])
    };
    let kept = frames.div_ceil(stride);
    let matrix =
        Tensor::computed((0..kept * outputs * cols).map(|index| element(index / cols, index % cols)).collect(), cols);
    let module = unrounded(matrix, scope.values("bias", &[outputs])?.repeat(kept));
    Ok(net.linear(x, None, module, Epilogue::Activate(Activation::Relu)))
}

impl Pipeline for Silero {
    fn read_generation(&mut self, _: &Folder, _: &Config) -> Result<GenerationConfig> {
        Ok(GenerationConfig::default())
    }

    fn text_vocab(&self) -> usize {
        0
    }

    fn refusal_of_text(&self) -> &'static str {
        "this model only tells when someone speaks: have it listen"
    }

    fn detector(self: Arc<Self>) -> Option<Arc<dyn Detector>> {
        Some(self)
    }
}

impl Detector for Silero {
    fn detect(self: Arc<Self>) -> Box<dyn Detecting> {
        let zeros = vec![0.0; self.head.len()];
        Box::new(Cell { silero: self, margin: [0.0; MARGIN], output: zeros.clone(), memory: zeros })
    }
}

struct Cell {
    silero: Arc<Silero>,
    /// The last chunk's end.
    margin: [f32; MARGIN],
    output: Vec<f32>,
    memory: Vec<f32>,
}

fn sigmoid(x: f32) -> f32 {
    (1.0 + (-x).exp()).recip()
}

impl Detecting for Cell {
    fn program(&self) -> ProgramId {
        self.silero.program
    }

    fn chunk_len(&self) -> usize {
        CHUNK
    }

    fn schedule(&mut self, chunk: &[f32], step: &mut StepBuilder<'_>) {
        let mirrored = chunk.iter().rev().skip(1).take(MARGIN);
        let samples = Vec::from_iter(self.margin.iter().chain(chunk).chain(mirrored));
        let mut parts = vec![0.0; self.silero.basis.len() / FRAME];
        for frame in samples.windows(FRAME).step_by(HOP) {
            parts.fill(0.0);
            for (&&sample, basis) in frame.iter().zip(self.silero.basis.chunks(parts.len())) {
                parts.iter_mut().zip(basis).for_each(|(part, weight)| *part += sample * weight);
            }
            let (real, imaginary) = parts.split_at(parts.len() / 2);
            step.batch.given.extend(real.iter().zip(imaginary).map(|(x, y)| (x * x + y * y).sqrt()));
        }
        self.margin.copy_from_slice(&chunk[CHUNK - MARGIN..]);
        step.batch.embedded.extend(&self.output);
        let row = step.batch.push(&[EMBEDDED], 0).rows.clone();
        step.want_each(row);
    }

    fn absorb(&mut self, results: &StepResults<'_>) -> Result<f32> {
        let gates = results.rows(0)?;
        let hidden = self.output.len();
        let mut logit = self.silero.head_bias;
        for (index, (output, memory)) in self.output.iter_mut().zip(&mut self.memory).enumerate() {
            let [write, keep, new, read] = [0, 1, 2, 3].map(|gate| gates[gate * hidden + index]);
            *memory = sigmoid(keep) * *memory + sigmoid(write) * new.tanh();
            *output = sigmoid(read) * memory.tanh();
            logit += output.max(0.0) * self.silero.head[index];
        }
        Ok(sigmoid(logit))
    }
}
