//! Every option, defined once for Rust, C and the command. An unset option takes its default.

mod classify;
mod generation;
mod hearing;
mod kv;
mod sampling;
mod schema;
mod session;
mod speech;

pub use classify::{Aggregation, ClassifyOptions, Scoring};
pub use generation::*;
pub use hearing::{ListenOptions, TranscribeOptions};
pub use kv::Kv;
pub use sampling::SampleOptions;
pub(crate) use schema::without_bom;
pub use schema::{Handle, Json, Key, Kind, OptionSet, Value};
use schema::{choices, option_set};
pub use session::SessionOptions;
pub use speech::SpeakOptions;

use crate::error::Result;

const MAX_COUNT: i64 = i32::MAX as i64;
const PRIORITIES: std::ops::RangeInclusive<i64> = -1000..=1000;

choices! {
    /// Where models run.
    Backend {
        /// A hardware GPU if it is no slower than the CPU, and the model fits and runs there. Else the CPU.
        Auto = "auto",
        /// The CPU.
        Cpu = "cpu",
        /// Any adapter, a software one too. Fails rather than fall back.
        Gpu = "gpu",
    }
}

choices! {
    /// What makes jobs advance.
    Drive {
        /// A thread of the runtime.
        Background = "background",
        /// Only stepping the runtime, or a blocking call.
        Manual = "manual",
    }
}

choices! {
    /// Whose threads do a runtime's work.
    Workers {
        /// Threads that the runtime starts.
        Own = "own",
        /// Threads that the host lends. The runtime starts none.
        Host = "host",
    }
}

choices! {
    /// The priority of a runtime's threads, against the host's.
    ThreadPriority {
        /// The threads give way to the host's.
        Low = "low",
        /// The priority of work that a user waits for.
        Normal = "normal",
        /// The threads go before the host's, where the system allows that.
        High = "high",
    }
}

choices! {
    /// A tier of CPU kernels.
    CpuKernels {
        /// The fastest tier that this CPU has.
        Auto = "auto",
        /// Scalar code with f64 sums: the specification of each op. Very slow.
        Reference = "reference",
        /// What the compiler makes for any CPU of the architecture.
        Portable = "portable",
        /// x86-64 with AVX2, FMA and F16C.
        Avx2 = "avx2",
        /// x86-64 with AVX2, FMA, F16C and AVX-VNNI.
        AvxVnni = "avx_vnni",
        /// x86-64 with AVX-512 F, BW and VNNI.
        Avx512 = "avx512",
        /// Any 64-bit Arm.
        Neon = "neon",
        /// 64-bit Arm with `sdot`.
        NeonDot = "neon_dot",
        /// 64-bit Arm with `sdot` and i8mm.
        NeonI8mm = "neon_i8mm",
    }
}

choices! {
    /// Which of a GPU's optional features kernels may use.
    GpuKernels {
        /// All that it has, and that pass a check of their results.
        Auto = "auto",
        /// All that pass the check, except cooperative matrices.
        NoMatrices = "no_matrices",
        /// None, and workgroups within WebGPU's default limits.
        Portable = "portable",
    }
}

choices! {
    /// How weights are held in memory.
    Weights {
        /// As the files have them.
        Stored = "stored",
        /// 32-bit floats.
        F32 = "f32",
        /// 16-bit floats.
        F16 = "f16",
        /// 16-bit floats with the range of `f32`.
        Bf16 = "bf16",
        /// 8.5 bits a weight.
        Q8_0 = "q8_0",
        /// 6.6 bits a weight.
        Q6K = "q6_k",
        /// About 5.7 bits a weight, with more where errors cost most.
        Q5KM = "q5_k_m",
        /// About 4.9 bits a weight, likewise.
        Q4KM = "q4_k_m",
        /// 4.5 bits a weight, and more for the matrix that gives the logits.
        Q4_0 = "q4_0",
    }
}

choices! {
    /// How much rounding a model may trade for speed.
    Precision {
        /// Activations may be rounded to 8 or 16 bits, and the KV cache is f16.
        Fast = "fast",
        /// f32 activations, and an f32 KV cache unless `kv` is set.
        Exact = "exact",
    }
}

choices! {
    /// The rows of a decode whose logits and hidden state are kept.
    Outputs {
        /// The last row.
        Last = "last",
        /// Every row.
        All = "all",
        /// No row.
        None = "none",
    }
}

choices! {
    /// What a snapshot holds.
    SnapshotKind {
        /// Everything, so that restoring it runs nothing.
        Full = "full",
        /// Only the tokens and the transcript. Restoring it runs the tokens again.
        Compact = "compact",
    }
}

choices! {
    /// How a text's token vectors become one vector.
    Pooling {
        /// The mean of the vectors.
        Mean = "mean",
        /// The first.
        Cls = "cls",
        /// The last.
        Last = "last",
    }
}

option_set! {
    /// Options of [`Runtime::new`](crate::Runtime::new).
    RuntimeOptions {
        /// Where models run. Default: auto, which is a fast enough GPU if the model fits there, else the CPU.
        backend: Backend,
        /// The GPU, by its index in the list of adapters or by a part of its name. Default: the first in the list.
        adapter: String,
        /// CPU threads, counting a caller that helps. Default: the performance cores that the process may use.
        threads: i64 as usize = 1..=1024,
        /// What makes jobs advance. Default: background, or manual if the workers are the host's.
        drive: Drive,
        /// The tier of CPU kernels. Default: auto, the fastest that this CPU has.
        cpu_kernels: CpuKernels,
        /// The GPU's features that kernels may use. Default: auto, all that work.
        gpu_kernels: GpuKernels,
        /// A folder that makes later starts quicker: it keeps weights as the CPU runs them, and a GPU's compiled kernels
        /// and speed. It is made if need be. Default: none.
        cache_dir: String,
        /// The most bytes of weights in cache_dir. Those that were used longest ago make way. Default: 16 GB.
        cache_limit: i64 as u64 = 0..=i64::MAX,
        /// How long one submission to the GPU should take, in microseconds. Default, and at most: 100 ms.
        gpu_slice_us: i64 as u32 = 100..=MAX_COUNT,
        /// The most bytes for weights, activations and caches. Idle sessions make way within it. Default: no limit.
        memory_limit: i64 as u64 = 1..=i64::MAX,
        /// Whose threads do the work. Default: own.
        workers: Workers,
        /// The priority of the runtime's own threads. Default: normal.
        thread_priority: ThreadPriority,
        /// The logical CPUs that the runtime's own threads run on, such as "2-5,8". Default: the performance cores.
        cpus: String,
    }
}

option_set! {
    /// Options of [`Runtime::load`](crate::Runtime::load).
    ModelOptions {
        /// How weights are held in memory, converted while loading. Default: stored.
        weights: Weights,
        /// Whether activations may be rounded for speed. Default: fast.
        precision: Precision,
        /// How the KV cache is held. Default: f16, or f32 when precision is exact.
        kv: Kv,
        /// Puts canaries between the activation slots, and so runs the model on the CPU. Default: 0.
        guards: bool,
        /// Loads the model's prediction head, if it has one, for speculate = auto or mtp. Default: 1.
        prediction_head: bool,
        /// The folder or GGUF file of a model that was made to draft tokens for this one. Default: none.
        assistant: String,
        /// The [`Source`](crate::Source) whose files the path names. Default: the file system.
        source: Handle as object,
        /// Jobs with a higher one go first. Default: 0.
        priority: i64 as i32 = PRIORITIES,
        /// The Jinja text of a chat template, which supplies or replaces the model's. Default: the model's own.
        chat_template: String,
    }
}

option_set! {
    /// Options of [`plan`](crate::plan).
    PlanOptions with model: ModelOptions {
        /// The tokens of the session to plan for. Default: the model's own limit.
        context: i64 as usize = 1..=MAX_COUNT,
        /// The CPU threads to plan for. Default: the performance cores that the process may use.
        threads: i64 as usize = 1..=1024,
    }
}

option_set! {
    /// Options of [`quantize`](crate::quantize()).
    QuantizeOptions {
        /// The format of the file's weights. Default: q4_k_m.
        weights: Weights,
        /// The most tokens of the calibration text to run, taken evenly from all of it. Default: 32768.
        calibration_tokens: i64 as usize = 2048..=1 << 22,
        /// CPU threads. Default: the performance cores that the process may use.
        threads: i64 as usize = 1..=1024,
    }
}

option_set! {
    /// Options of a job that has no others.
    JobOptions {
        /// Jobs with a higher one go first. Default: 0.
        priority: i64 as i32 = PRIORITIES,
    }
}

option_set! {
    /// Options of [`Model::load_lora`](crate::Model::load_lora).
    LoraOptions {
        /// Multiplies the LoRA adapter's effect. Default: 1.
        scale: f64 = -100.0..=100.0,
        /// The [`Source`](crate::Source) whose files the path names. Default: the file system.
        source: Handle as object,
        /// Jobs with a higher one go first. Default: 0.
        priority: i64 as i32 = PRIORITIES,
    }
}

option_set! {
    /// Options of [`Session::decode`](crate::Session::decode).
    DecodeOptions {
        /// The rows whose logits and hidden state are kept. Default: last.
        outputs: Outputs,
        /// Also keeps each layer's output at the last position. Default: 0.
        trace: bool,
        /// Jobs with a higher one go first. Default: 0.
        priority: i64 as i32 = PRIORITIES,
    }
}

option_set! {
    /// Options of [`Session::snapshot`](crate::Session::snapshot).
    SnapshotOptions {
        /// What it holds. Default: full.
        kind: SnapshotKind,
    }
}

option_set! {
    /// Options of [`Session::restore`](crate::Session::restore).
    RestoreOptions {
        /// Accepts a snapshot of other weights, and runs its tokens again, or its messages if the tokenizer differs.
        /// Default: 0.
        replay: bool,
        /// Jobs with a higher one go first. Default: 0.
        priority: i64 as i32 = PRIORITIES,
    }
}

option_set! {
    /// Options of [`Model::tokenize`](crate::Model::tokenize).
    TokenizeOptions {
        /// Adds the tokens that the tokenizer puts around a text, such as BOS. Default: 1.
        add_special: bool,
        /// Turns the spelling of a control token into that token. Default: 0, so that it stays text.
        parse_special: bool,
    }
}

option_set! {
    /// Options of [`Model::detokenize`](crate::Model::detokenize).
    DetokenizeOptions {
        /// Leaves out control tokens. Default: 0.
        skip_special: bool,
    }
}

option_set! {
    /// Options of [`Model::embed`](crate::Model::embed). Unset keys follow the model's sentence-transformers files.
    EmbedOptions {
        /// The name of one of the model's prompts, to put before each text; empty for none. Default: the model's.
        prompt_name: String,
        /// Turns the spelling of a control token in a text into that token. Default: 0, so that it stays text.
        parse_special: bool,
        /// Scales each vector to length 1. Default: the model's, or 0.
        normalize: bool,
        /// How token vectors become one vector. Default: the model's; else mean, or last for a decoder. A classifier
        /// has no default.
        pooling: Pooling,
        /// Keeps only this many leading dimensions, before normalising. Default: all.
        dimensions: i64 as usize = 1..=MAX_COUNT,
        /// For a text beyond the model's limit: 1 cuts it, as sentence-transformers does, and 0 refuses it. Default:
        /// neither, so that all of it is run, in windows that count by their length.
        truncate: bool,
        /// Jobs with a higher one go first. Default: 0.
        priority: i64 as i32 = PRIORITIES,
    }
}

option_set! {
    /// Options of [`Model::rerank`](crate::Model::rerank).
    RerankOptions {
        /// The name of one of the model's prompts, to put before the query or to instruct a decoder; empty for none.
        /// Default: the model's.
        prompt_name: String,
        /// Turns the spelling of a control token in a text into that token. Default: 0, so that it stays text.
        parse_special: bool,
        /// For a pair beyond the model's limit: 1 cuts it, its longer text first, and 0 refuses it. Default: neither,
        /// so that all of it is run, in overlapping windows of which the best counts.
        truncate: bool,
        /// Jobs with a higher one go first. Default: 0.
        priority: i64 as i32 = PRIORITIES,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(key: &str, value: Value) -> String {
        GenerateOptions::default().set(key, &value).unwrap_err().to_string()
    }

    #[test]
    fn keys_reach_their_fields() {
        let mut options = GenerateOptions::default();
        options.set("temperature", &Value::Int(2)).unwrap();
        options.set("stop", &Value::Text("\n".into())).unwrap();
        options.set("reply", &Value::Int(0)).unwrap();
        assert_eq!(options.sampling.temperature, Some(2.0));
        assert_eq!(options.stop, Some(vec!["\n".to_string()]));
        options.set("stop", &Value::Json("[]".into())).unwrap();
        assert_eq!(options.stop, Some(Vec::new()));
        assert_eq!((options.reply, options.max_tokens), (Some(false), None));
    }

    #[test]
    fn refusals_name_the_cause() {
        assert!(refusal("temprature", Value::Int(1)).contains("nearest is `temperature`"));
        assert!(refusal("max_tokens", Value::Float(1.5)).contains("takes an integer, not the float 1.5"));
        assert!(refusal("stop", Value::Json("[1]".into())).contains("takes a list of texts"));
        assert!(refusal("reply", Value::Int(2)).contains("0 or 1"));
        assert!(refusal("top_p", Value::Float(f64::NAN)).contains("from 0 to 1, not NaN"));
        let choice = ModelOptions::default().set("kv", &Value::Text("q3".into())).unwrap_err();
        assert!(choice.message().contains("f16, f32"));
    }

    #[test]
    fn typed_setters_are_range_checked_too() {
        assert!(GenerateOptions::default().sampling(SampleOptions::default().top_p(2.0)).check().is_err());
        assert!(GenerateOptions::default().max_tokens(3).check().is_ok());
        assert!(GenerateOptions::default().max_tokens(usize::MAX).check().is_err());
        assert_eq!(RuntimeOptions::default().memory_limit(5 << 30).memory_limit, Some(5_368_709_120));
    }
}
