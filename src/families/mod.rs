//! The families of models. Each is one module, and [`FAMILIES`] is the only list of them.
//!
//! `docs/models.md` says how to add one.

mod bert;
mod bloom;
mod blueprint;
mod deepseek_v3;
mod ernie4_5;
mod family;
mod gemma3;
mod gemma4;
mod gpt2;
mod gpt_oss;
mod granite;
mod lfm2;
mod lfm3;
mod llama;
mod mamba2;
mod ministral3;
mod mixtral;
mod modernbert;
mod nomic_bert;
mod phi3;
mod qwen;
mod qwen3_5;
mod qwen3_tts;
mod qwen_vl;
#[cfg(feature = "hearing")]
mod silero_vad;
mod smollm3;
#[cfg(feature = "hearing")]
mod whisper;

pub use blueprint::{Blueprint, build, check_headers};
use family::Family;
#[cfg(test)]
pub use family::import;
pub use family::{REGISTRY, export, read_lora};

/// Where several families are written as one GGUF architecture, a file is read as the first that recognises it.
const FAMILIES: &[Family] = &[
    bert::BERT,
    bert::DISTILBERT,
    bert::MPNET,
    bert::ROBERTA,
    bert::XLM_ROBERTA,
    bloom::BLOOM,
    deepseek_v3::DEEPSEEK_V3,
    ernie4_5::ERNIE4_5,
    gemma3::TEXT,
    gemma3::MULTIMODAL,
    gemma4::GEMMA4,
    gemma4::UNIFIED,
    gemma4::ASSISTANT,
    gemma4::EMBEDDING,
    gpt2::GPT2,
    gpt_oss::GPT_OSS,
    granite::DENSE,
    granite::SPARSE,
    granite::HYBRID,
    lfm2::LFM2,
    lfm2::LFM2_MOE,
    lfm2::LFM2_VL,
    lfm3::LFM3,
    lfm3::LFM3_VL,
    llama::LLAMA,
    llama::MISTRAL,
    llama::SMOLVLM,
    mamba2::MAMBA2,
    ministral3::MINISTRAL3,
    ministral3::MISTRAL3,
    mixtral::MIXTRAL,
    modernbert::MODERNBERT,
    nomic_bert::NOMIC_BERT,
    phi3::PHI3,
    qwen::QWEN2,
    qwen::QWEN3,
    qwen::QWEN3_MOE,
    qwen3_5::DENSE,
    qwen3_5::SPARSE,
    qwen3_tts::QWEN3_TTS,
    qwen_vl::QWEN2_VL,
    qwen_vl::QWEN3_VL,
    qwen_vl::QWEN3_VL_MOE,
    #[cfg(feature = "hearing")]
    silero_vad::SILERO_VAD,
    smollm3::SMOLLM3,
    #[cfg(feature = "hearing")]
    whisper::WHISPER,
];
