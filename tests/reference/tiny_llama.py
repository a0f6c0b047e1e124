"""A tiny random Llama that uses the options SmolLM2 leaves off, and its references."""

from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from common import fresh_folder, prose
from decoder_gold import last_logits, load_decoder, write_gold
from decoder_text import write_text
from random_weights import randomise

SEED = 0
VOCAB_SIZE = 401
POSITIONS = 1024
ROPE_THETA = 50000.0
PROMPT_TOKENS = 77
BOS, START, END = "<s>", "<|im_start|>", "<|im_end|>"

CHAT_TEMPLATE = """\
{{ bos_token }}
{%- for message in messages %}
    {{- '<|im_start|>' + message['role'] + '\\n' + message['content'] | trim + '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|im_start|>assistant\\n' }}
{%- endif %}
"""


def _train_tokenizer() -> Any:
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    bpe.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCAB_SIZE,
        special_tokens=[BOS, START, END],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    bpe.train_from_iterator([prose()], trainer)
    bpe.post_processor = processors.TemplateProcessing(
        single=f"{BOS} $A",
        pair=f"{BOS} $A {BOS}:1 $B:1",
        special_tokens=[(BOS, bpe.token_to_id(BOS))],
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=bpe,
        bos_token=BOS,
        eos_token=END,
        chat_template=CHAT_TEMPLATE,
        model_max_length=POSITIONS,
    )


def _save_model(folder: Path) -> None:
    tokenizer = _train_tokenizer()
    assert len(tokenizer) == VOCAB_SIZE
    config = LlamaConfig(
        vocab_size=VOCAB_SIZE,
        hidden_size=96,
        intermediate_size=160,
        num_hidden_layers=2,
        num_attention_heads=6,
        num_key_value_heads=2,
        head_dim=24,
        attention_bias=True,
        mlp_bias=True,
        tie_word_embeddings=False,
        max_position_embeddings=POSITIONS,
        # Wavelengths of 6.3, 15.5 and 38 or more tokens fall in llama3's three bands:
        # kept (under 8), blended (8 to 32) and stretched.
        rope_parameters={
            "rope_type": "llama3",
            "rope_theta": ROPE_THETA,
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 32,
        },
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
    )
    model = LlamaForCausalLM(config)
    randomise(model, SEED, query_key_gain=1.6)
    model.to(torch.float16).save_pretrained(folder, max_shard_size="300KB")
    tokenizer.save_pretrained(folder)
    assert len(list(folder.glob("*.safetensors"))) >= 2


def _check_sensitivity(folder: Path, ids: list[int]) -> None:
    """Asserts that an implementation which ignores an option cannot match the logits."""
    unscaled = {"rope_type": "default", "rope_theta": ROPE_THETA}
    variants = {"RoPE scaling": load_decoder(folder, rope_parameters=unscaled)}
    projections = ["q", "k", "v", "o", "gate", "up", "down"]
    for suffix in ["bias", *(f"{p}_proj.bias" for p in projections)]:
        variants[suffix] = load_decoder(folder)
        for name, parameter in variants[suffix].named_parameters():
            if name.endswith(suffix):
                parameter.detach().zero_()

    expected = last_logits(load_decoder(folder), ids)
    for dropped, model in variants.items():
        cosine = float(torch.cosine_similarity(expected, last_logits(model, ids), dim=0))
        print(f"{folder.name}: cosine {cosine:.4f} without {dropped}")
        assert cosine < 0.999, dropped


def make() -> None:
    folder = fresh_folder("tiny-llama")
    _save_model(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    prompt_ids = tokenizer.encode(prose().splitlines()[0])[:PROMPT_TOKENS]
    _check_sensitivity(folder, prompt_ids)
    write_gold(folder, load_decoder(folder), prompt_ids)
    write_text(folder, tokenizer, folder / "tokenizer.json")
