"""The tiny random Qwen3-TTS checkpoint."""

from pathlib import Path
from typing import Any

import torch
from qwen_tts.core.models import Qwen3TTSConfig, Qwen3TTSForConditionalGeneration
from qwen_tts.core.tokenizer_12hz.modeling_qwen3_tts_tokenizer_v2 import (
    Qwen3TTSTokenizerV2Decoder,
    Qwen3TTSTokenizerV2DecoderConfig,
)
from safetensors.torch import load_file, save_file

from seeded_speech import CODEC_FILE, TALKER_FILE, Json, Tensor, write_settings, write_weights

CODES = 48
GROUPS = 16
WIDTH = 32
EOS = CODES + 102

PREDICTOR: Json = {
    "model_type": "qwen3_tts_talker_code_predictor",
    "vocab_size": CODES,
    "num_code_groups": GROUPS,
    "hidden_size": 24,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 16,
    "hidden_act": "silu",
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-6,
    "rope_theta": 300,
    "rope_scaling": None,
    "sliding_window": None,
}
TALKER: Json = {
    "model_type": "qwen3_tts_talker",
    "vocab_size": CODES + 1024,
    "num_code_groups": GROUPS,
    "text_vocab_size": 304,
    "text_hidden_size": 40,
    "hidden_size": WIDTH,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "hidden_act": "silu",
    "max_position_embeddings": 1024,
    "rms_norm_eps": 1e-6,
    "rope_theta": 2000,
    "rope_scaling": {
        "interleaved": True,
        "mrope_section": [4, 2, 2],
        "rope_type": "default",
        "type": "default",
    },
    "sliding_window": None,
    "codec_pad_id": EOS - 2,
    "codec_bos_id": EOS - 1,
    "codec_eos_token_id": EOS,
    "codec_think_id": EOS + 4,
    "codec_nothink_id": EOS + 5,
    "codec_think_bos_id": EOS + 6,
    "codec_think_eos_id": EOS + 7,
    "codec_language_id": {"english": 50, "german": 53, "chinese": 55, "harbour_dialect": 62},
    "spk_id": {"ada": 1060, "bo": 1065, "old_lin": 900},
    "spk_is_dialect": {"ada": False, "bo": False, "old_lin": "harbour_dialect"},
    "code_predictor_config": PREDICTOR,
}
CONFIG: Json = {
    "architectures": ["Qwen3TTSForConditionalGeneration"],
    "model_type": "qwen3_tts",
    "tokenizer_type": "qwen3_tts_tokenizer_12hz",
    # With "0b6", qwen-tts drops the instructions that come with a preset speaker.
    "tts_model_size": "1b7",
    "tts_model_type": "custom_voice",
    "assistant_token_id": 290,
    "im_start_token_id": 295,
    "im_end_token_id": 296,
    "tts_pad_token_id": 298,
    "tts_bos_token_id": 299,
    "tts_eos_token_id": 300,
    "talker_config": TALKER,
}
DECODER: Json = {
    "codebook_size": CODES,
    "codebook_dim": 12,
    "num_quantizers": GROUPS,
    "num_semantic_quantizers": 1,
    # As in the released config, no tensor has this size.
    "semantic_codebook_size": 2 * CODES,
    "latent_dim": 20,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "hidden_act": "silu",
    "attention_bias": False,
    "max_position_embeddings": 8000,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100,
    "sliding_window": 5,
    "upsampling_ratios": [2, 2],
    "upsample_rates": [8, 5, 4, 3],
    "decoder_dim": 48,
}
CODEC_CONFIG: Json = {
    "architectures": ["Qwen3TTSTokenizerV2Model"],
    "model_type": "qwen3_tts_tokenizer_12hz",
    "input_sample_rate": 24000,
    "output_sample_rate": 24000,
    "decode_upsample_rate": 1920,
    "decoder_config": DECODER,
}


def _tensors(module: Any, prefix: str, dtype: str) -> list[Tensor]:
    return [Tensor(prefix + name, tuple(p.shape), dtype) for name, p in module.named_parameters()]


def _add_unused_codes(path: Path) -> None:
    """Gives every eighth code a usage of zero, so that the divisor's floor matters."""
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    for name, tensor in tensors.items():
        if name.endswith(".cluster_usage"):
            tensor[::8] = 0
        elif name.endswith(".embedding_sum"):
            tensor[::8] *= 5e-6
    save_file(tensors, path, {"format": "pt"})


def save_checkpoint(folder: Path, seed: int) -> None:
    with torch.device("meta"):
        model = Qwen3TTSForConditionalGeneration(Qwen3TTSConfig(**CONFIG))
        decoder = Qwen3TTSTokenizerV2Decoder(Qwen3TTSTokenizerV2DecoderConfig(**DECODER))
    write_settings(folder, CONFIG, CODEC_CONFIG)
    write_weights(folder / TALKER_FILE, _tensors(model, "", "BF16"), seed, threads=1)
    write_weights(folder / CODEC_FILE, _tensors(decoder, "decoder.", "F32"), seed, threads=1)
    _add_unused_codes(folder / CODEC_FILE)
