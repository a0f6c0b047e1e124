//! Short ways to set a test up and to read its references.

use std::fs;
use std::path::Path;

use inlay::options::*;
use inlay::{Job, Model, Runtime, Session, Snapshot, Status, Token};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{data, unless_available};

pub fn cpu_options() -> RuntimeOptions {
    RuntimeOptions::default().backend(Backend::Cpu)
}

pub fn cpu() -> Runtime {
    Runtime::new(&cpu_options()).unwrap()
}

/// Nothing happens on it unless the test steps or waits.
pub fn manual() -> Runtime {
    Runtime::new(&cpu_options().drive(Drive::Manual).threads(1)).unwrap()
}

pub fn gpu() -> Option<Runtime> {
    unless_available(Runtime::new(&RuntimeOptions::default().backend(Backend::Gpu)))
}

pub const TUNED_TIERS: [CpuKernels; 7] = {
    use CpuKernels::*;
    [Portable, Avx2, AvxVnni, Avx512, Neon, NeonDot, NeonI8mm]
};

/// The reference, and each tier that this CPU has.
pub fn cpu_tiers() -> impl Iterator<Item = Runtime> {
    let tiers = [CpuKernels::Reference].into_iter().chain(TUNED_TIERS);
    tiers.filter_map(|tier| Runtime::new(&cpu_options().cpu_kernels(tier)).ok())
}

pub fn exact() -> ModelOptions {
    ModelOptions::default().precision(Precision::Exact)
}

pub fn tiny_llama(runtime: &Runtime) -> Model {
    runtime.load(data("tiny-llama"), &exact()).unwrap()
}

/// A runtime in which tiny-llama has room for this many tokens.
pub fn limited(backend: Backend, tokens: u64) -> Option<(Runtime, u64)> {
    let plan = inlay::plan(data("tiny-llama"), &PlanOptions::default().model(exact()).threads(1)).unwrap();
    let memory = if backend == Backend::Gpu { plan.gpu } else { plan.cpu };
    let limit = memory.weight_bytes + memory.activation_bytes + tokens * memory.kv_bytes_per_token;
    let options = RuntimeOptions::default().backend(backend).drive(Drive::Manual).threads(1).memory_limit(limit);
    Some((unless_available(Runtime::new(&options))?, limit))
}

/// One decoder for each kind of state: attention, sliding windows beside attention, and recurrent layers beside it.
pub const KINDS: [&str; 3] = ["decoders/qwen2", "decoders/gemma3", "decoders/qwen3_5"];

/// Those, and one for each other mixer: ALiBi, a selective scan with no attention at all, and latent attention. Then
/// scans, convolutions and sinks beside attention, queries that grow with their position, shared caches with
/// per-layer embeddings, and keys that serve as values.
pub fn every_kind() -> impl Iterator<Item = &'static str> {
    KINDS.into_iter().chain(["decoders/bloom", "decoders/mamba2", "decoders/deepseek_v3"]).chain([
        "decoders/granite-hybrid",
        "decoders/lfm3",
        "decoders/gpt-oss",
        "decoders/ministral3",
        "decoders/gemma4",
        "decoders/gemma4-moe",
    ])
}

pub fn load(runtime: &Runtime, fixture: &str) -> Model {
    runtime.load(data(fixture), &exact()).unwrap()
}

/// The folder's model, and the one that `quantize` writes from it without rounding.
pub fn with_export(runtime: &Runtime, folder: &Path) -> [Model; 2] {
    let scratch = tempfile::tempdir().unwrap();
    let file = scratch.path().join("model.gguf");
    inlay::quantize(folder, &file, None, &QuantizeOptions::default().weights(Weights::F32), |_| true).unwrap();
    [folder, &file].map(|path| runtime.load(path, &exact()).unwrap())
}

/// The folders in a folder of fixtures.
pub fn fixtures(kind: &str) -> Vec<String> {
    let entries = fs::read_dir(data(kind)).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<_> = entries.map(|name| format!("{kind}/{name}")).collect();
    names.sort();
    assert!(!names.is_empty());
    names
}

/// A session has the logits of a fresh prefill: bit for bit on the CPU, and within tolerance on a GPU.
#[track_caller]
pub fn assert_as_fresh(model: &Model, session: &Session, tokens: &[Token]) {
    assert_eq!(session.tokens(), tokens);
    let actual = session.logits().unwrap();
    let fresh = self::session(model, tokens).logits().unwrap();
    let last_row = &actual[actual.len() - fresh.len()..];
    match model.info().backend {
        Backend::Cpu => assert!(last_row == fresh),
        _ => assert!(relative_error(last_row, &fresh) < 1e-4),
    }
}

/// It works everything out for itself.
pub fn session(model: &Model, tokens: &[Token]) -> Session {
    let session = model.session(&SessionOptions::default().prefix_cache(false)).unwrap();
    if !tokens.is_empty() {
        session.decode(tokens, &Default::default()).unwrap();
    }
    session
}

/// Tokens that every fixture has, that aren't special, and differ with `seed`.
pub fn some_tokens(count: usize, seed: usize) -> Vec<Token> {
    (0..count).map(|index| (3 + (index * index * 31 + index * 7 + seed * 101) % 127) as Token).collect()
}

pub fn greedy(max_tokens: usize) -> GenerateOptions {
    GenerateOptions::default().max_tokens(max_tokens).ignore_eos(true).sampling(SampleOptions::default().temperature(0))
}

pub fn seeded(max_tokens: usize, seed: i64) -> GenerateOptions {
    greedy(max_tokens).sampling(SampleOptions::default().seed(seed))
}

/// Reads it in chunks, as into a save file.
pub fn bytes_of(snapshot: &Snapshot) -> Vec<u8> {
    let mut bytes = vec![0; snapshot.size() as usize];
    for (offset, chunk) in (0..).step_by(10_007).zip(bytes.chunks_mut(10_007)) {
        assert_eq!(snapshot.read(offset, chunk).unwrap(), chunk.len());
    }
    assert_eq!(snapshot.read(bytes.len() as u64, &mut [0; 4]).unwrap(), 0);
    bytes
}

pub fn from_bytes(runtime: &Runtime, bytes: &[u8]) -> Snapshot {
    let snapshot = runtime.create_snapshot(bytes.len() as u64).unwrap();
    for (index, chunk) in bytes.chunks(9001).enumerate().rev() {
        snapshot.write(9001 * index as u64, chunk).unwrap();
    }
    snapshot
}

pub fn has_ended(job: &Job) -> bool {
    job.wait(Some(std::time::Duration::ZERO)).unwrap()
}

/// Waits for a job, and gives its result.
pub fn finish(job: &Job) -> Value {
    assert!(job.wait(None).unwrap());
    serde_json::from_str(&job.result().unwrap()).unwrap()
}

#[track_caller]
pub fn assert_refused<T>(result: inlay::Result<T>, status: Status, words: &str) {
    let Err(error) = result else { panic!("expected {status:?} about {words:?}, but it worked") };
    assert!(
        error.status() == status && error.message().contains(words),
        "expected {status:?} about {words:?}, got {error:?}"
    );
}

pub fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

pub fn read_floats(path: &Path) -> Vec<f32> {
    fs::read(path).unwrap().as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect()
}

/// The floats of a tensor in a safetensors file.
pub fn tensor_values(path: &Path, name: &str) -> Vec<f32> {
    let bytes = fs::read(path).unwrap();
    let tensor = safetensors::SafeTensors::deserialize(&bytes).unwrap().tensor(name).unwrap();
    let halves = tensor.data().as_chunks().0.iter();
    match tensor.dtype() {
        safetensors::Dtype::BF16 => halves.map(|&bytes| half::bf16::from_le_bytes(bytes).to_f32()).collect(),
        safetensors::Dtype::F16 => halves.map(|&bytes| half::f16::from_le_bytes(bytes).to_f32()).collect(),
        _ => bytemuck::pod_collect_to_vec(tensor.data()),
    }
}

pub fn field<T: serde::de::DeserializeOwned>(json: &Value, key: &str) -> T {
    T::deserialize(&json[key]).unwrap()
}

pub fn cosine(left: &[f32], right: &[f32]) -> f64 {
    assert_eq!(left.len(), right.len());
    let dot =
        |left: &[f32], right: &[f32]| left.iter().zip(right).map(|(&x, &y)| f64::from(x) * f64::from(y)).sum::<f64>();
    dot(left, right) / (dot(left, left) * dot(right, right)).sqrt()
}

/// The largest difference, as a share of the largest expected value.
pub fn relative_error(actual: &[f32], expected: &[f32]) -> f32 {
    assert!(actual.len() == expected.len() && actual.iter().all(|value| value.is_finite()));
    let largest = expected.iter().fold(0.0, |largest, value| value.abs().max(largest));
    actual.iter().zip(expected).fold(0.0, |worst, (actual, expected)| (actual - expected).abs().max(worst)) / largest
}

/// A copy of a fixture that a test may change.
pub struct Scratch(pub TempDir);

impl Scratch {
    pub fn of(fixture: &str) -> Self {
        fn copy(from: &Path, to: &Path) {
            fs::create_dir_all(to).unwrap();
            for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
                match entry.path().is_dir() {
                    true => copy(&entry.path(), &to.join(entry.file_name())),
                    false => fs::write(to.join(entry.file_name()), fs::read(entry.path()).unwrap()).unwrap(),
                }
            }
        }
        let folder = tempfile::Builder::new().prefix("my 模型 🦀").tempdir().unwrap();
        copy(&data(fixture), folder.path());
        Self(folder)
    }

    pub fn write(self, file: &str, contents: impl AsRef<[u8]>) -> Self {
        fs::write(self.0.path().join(file), contents).unwrap();
        self
    }

    pub fn remove(self, file: &str) -> Self {
        fs::remove_file(self.0.path().join(file)).unwrap();
        self
    }

    /// Sets top-level keys of a JSON file.
    pub fn set(self, file: &str, changes: Value) -> Self {
        let mut json = read_json(&self.0.path().join(file));
        json.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        self.write(file, json.to_string())
    }

    pub fn load(&self, runtime: &Runtime) -> inlay::Result<Model> {
        runtime.load(self.0.path(), &exact())
    }
}
