"""Writes GGUF files at a real model's shape, with random weights and a random vocabulary.

They are for measuring speed. Each tensor has the type that llama-quantize would give it.
"""

import argparse
import random
import zlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

Tensors = Iterator[tuple[str, tuple[int, ...]]]


class Shape(NamedTuple):
    architecture: str
    layers: int
    hidden: int
    feed_forward: int
    heads: int
    kv_heads: int
    head_dim: int
    vocab: int
    is_tied: bool = True
    experts: int = 0
    chosen_experts: int = 0


SHAPES = {
    "qwen2.5-0.5b": Shape("qwen2", 24, 896, 4864, 14, 2, 64, 151936),
    "llama-3.2-1b": Shape("llama", 16, 2048, 8192, 32, 8, 64, 128256),
    "gemma-4-e2b": Shape("gemma4", 35, 1536, 6144, 8, 1, 512, 262144),
    "qwen3-4b": Shape("qwen3", 36, 2560, 9728, 32, 8, 128, 151936),
    "smollm2-1.7b": Shape("llama", 24, 2048, 8192, 32, 32, 64, 49152),
    "llama-3.1-8b": Shape("llama", 32, 4096, 14336, 32, 8, 128, 128256, is_tied=False),
    "qwen3.5-0.8b": Shape("qwen35", 24, 1024, 3584, 8, 2, 256, 248320),
    # 0.7 billion weights, of which a token uses 0.2.
    "small-moe": Shape("qwen3moe", 12, 1024, 512, 16, 4, 64, 49152, experts=32, chosen_experts=4),
    "qwen3-30b-a3b": Shape(
        "qwen3moe", 48, 2048, 768, 32, 4, 128, 151936, is_tied=False, experts=128, chosen_experts=8
    ),
}
DELTA_HEADS, DELTA_DIM, ATTENTION_PERIOD = 16, 128, 4
# Of Gemma 4.
SLIDING_HEAD_DIM, SLIDING_PERIOD, WINDOW, SHARED_LAYERS, LAYER_INPUT = 256, 5, 512, 20, 256


def slides(index: int) -> bool:
    return (index + 1) % SLIDING_PERIOD != 0


def gemma4_layer_shape(shape: Shape, index: int) -> Shape:
    is_shared = index >= shape.layers - SHARED_LAYERS
    return shape._replace(
        head_dim=SLIDING_HEAD_DIM if slides(index) else shape.head_dim,
        feed_forward=shape.feed_forward * (2 if is_shared else 1),
    )


def attention(shape: Shape) -> Tensors:
    width, kv_width = shape.heads * shape.head_dim, shape.kv_heads * shape.head_dim
    query_width = 2 * width if shape.architecture == "qwen35" else width
    for name, rows in (("q", query_width), ("k", kv_width), ("v", kv_width)):
        yield f"attn_{name}.weight", (rows, shape.hidden)
        if shape.architecture == "qwen2":
            yield f"attn_{name}.bias", (rows,)
        elif name != "v" and shape.architecture != "llama":
            yield f"attn_{name}_norm.weight", (shape.head_dim,)
    yield "attn_output.weight", (shape.hidden, width)


def delta_net(shape: Shape) -> Tensors:
    width = DELTA_HEADS * DELTA_DIM
    rows = {
        "attn_qkv": 3 * width,
        "attn_gate": width,
        "ssm_beta": DELTA_HEADS,
        "ssm_alpha": DELTA_HEADS,
    }
    yield from ((f"{name}.weight", (count, shape.hidden)) for name, count in rows.items())
    yield "ssm_conv1d.weight", (3 * width, 4)
    yield from (("ssm_a", (DELTA_HEADS,)), ("ssm_dt.bias", (DELTA_HEADS,)))
    yield "ssm_norm.weight", (DELTA_DIM,)
    yield "ssm_out.weight", (shape.hidden, width)


def layer(shape: Shape, index: int) -> Tensors:
    is_hybrid, has_experts = shape.architecture == "qwen35", shape.architecture == "qwen3moe"
    yield "attn_norm.weight", (shape.hidden,)
    yield from (delta_net if is_hybrid and (index + 1) % ATTENTION_PERIOD else attention)(shape)
    yield "post_attention_norm.weight" if is_hybrid else "ffn_norm.weight", (shape.hidden,)
    suffix, stack = ("_exps", (shape.experts,)) if has_experts else ("", ())
    if has_experts:
        yield "ffn_gate_inp.weight", (shape.experts, shape.hidden)
    yield f"ffn_gate{suffix}.weight", (*stack, shape.feed_forward, shape.hidden)
    yield f"ffn_up{suffix}.weight", (*stack, shape.feed_forward, shape.hidden)
    yield f"ffn_down{suffix}.weight", (*stack, shape.hidden, shape.feed_forward)


def gemma4_layer(shape: Shape, index: int) -> Tensors:
    yield from layer(gemma4_layer_shape(shape, index), index)
    for name in ("post_attention_norm", "post_ffw_norm", "post_norm"):
        yield f"{name}.weight", (shape.hidden,)
    yield "inp_gate.weight", (LAYER_INPUT, shape.hidden)
    yield "proj.weight", (shape.hidden, LAYER_INPUT)
    yield "layer_output_scale.weight", (1,)


def tensors(shape: Shape) -> Tensors:
    is_gemma4 = shape.architecture == "gemma4"
    yield "token_embd.weight", (shape.vocab, shape.hidden)
    if is_gemma4:
        yield "per_layer_token_embd.weight", (shape.vocab, shape.layers * LAYER_INPUT)
        yield "per_layer_model_proj.weight", (shape.layers * LAYER_INPUT, shape.hidden)
        yield "per_layer_proj_norm.weight", (LAYER_INPUT,)
        yield "rope_freqs.weight", (shape.head_dim // 2,)
    for index in range(shape.layers):
        own = (gemma4_layer if is_gemma4 else layer)(shape, index)
        yield from ((f"blk.{index}.{name}", sides) for name, sides in own)
    yield "output_norm.weight", (shape.hidden,)
    if not shape.is_tied:
        yield "output.weight", (shape.vocab, shape.hidden)


def has_more_bits(shape: Shape, name: str) -> bool:
    """Q4_K_M spares the values and the last product of the outer layers, and of every third."""
    if not any(part in name for part in ("attn_v.", "attn_qkv", "ffn_down")):
        return False
    index, eighth = int(name.split(".")[1]), shape.layers // 8
    return index < eighth or index >= 7 * shape.layers // 8 or (index - eighth) % 3 == 2


def type_of(shape: Shape, kind: str, name: str, sides: tuple[int, ...]) -> Type:
    if len(sides) == 1 or "conv1d" in name or "gate_inp" in name:
        return Type.F32
    if name == "per_layer_model_proj.weight":
        return Type.BF16
    is_head = name.endswith("token_embd.weight") if shape.is_tied else name == "output.weight"
    is_whole = sides[-1] % 256 == 0
    if (kind.startswith("Q4") and is_head) or (kind == "Q4_K_M" and has_more_bits(shape, name)):
        return Type.Q6_K if is_whole else Type.Q8_0
    if kind == "Q4_K_M":
        return Type.Q4_K if is_whole else Type.Q5_0
    return Type[kind]


@cache
def random_blocks(kind: Type) -> NDArray[np.uint8]:
    """Weights of about 0.02 each way. Repeating an odd count is far quicker than drawing all."""
    rng, (length, size), count = np.random.default_rng(0), gguf.GGML_QUANT_SIZES[kind], 40009
    if kind not in (Type.Q4_K, Type.Q6_K):
        weights = rng.standard_normal((count, max(length, 31)), np.float32) * 0.02
        return np.asarray(gguf.quants.quantize(weights, kind)).view(np.uint8)
    # The package can't quantise to these, but any bytes are a block once its factors are sound.
    blocks = rng.integers(0, 256, (count, size), np.uint8)
    if kind == Type.Q4_K:
        blocks[:, :4] = np.array([7.5e-5, 7.5 * 7.5e-5], np.float16).view(np.uint8)
    else:
        blocks[:, -2:] = np.array([1.5e-5], np.float16).view(np.uint8)
    return blocks


def random_tensor(name: str, sides: tuple[int, ...], kind: Type) -> NDArray[np.generic]:
    if name == "rope_freqs.weight":
        # Only the first quarter of the pairs rotate.
        return np.where(np.arange(sides[0]) < sides[0] // 4, 1, 1e30).astype(np.float32)
    blocks = np.roll(random_blocks(kind), zlib.crc32(name.encode()), axis=0)
    length, size = gguf.GGML_QUANT_SIZES[kind]
    tensor = np.resize(blocks, (*sides[:-1], sides[-1] // length * size))
    is_gain = name.endswith(("norm.weight", "scale.weight"))
    mean = 1.0 if is_gain else -1.0 if name.endswith("ssm_a") else 0.0
    return tensor.view(np.float32) + np.float32(mean) if kind == Type.F32 else tensor


def add_vocabulary(writer: gguf.GGUFWriter, size: int) -> None:
    """Byte-level BPE, whose tokens have seven letters on average, as real ones do."""
    visible = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    tokens = dict.fromkeys(map(chr, [*visible, *range(0x100, 0x200 - len(visible))]))
    rng, pieces, merges = random.Random(0), list("Ġetaoinshrdlcumwfgypbvk"), []
    while len(tokens) < size - 1:
        left, right = rng.choice(pieces), pieces[int(len(pieces) * rng.random() ** 4)]
        if left + right not in tokens and len(left + right) <= 8:
            tokens[left + right] = None
            pieces.append(left + right)
            merges.append(f"{left} {right}")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen2")
    writer.add_token_list([*tokens, "<|endoftext|>"])
    writer.add_token_types([gguf.TokenType.NORMAL] * len(tokens) + [gguf.TokenType.CONTROL])
    writer.add_token_merges(merges)
    writer.add_eos_token_id(size - 1)
    writer.add_bos_token_id(size - 1)


def add_sizes(writer: gguf.GGUFWriter, shape: Shape) -> None:
    sizes = {
        "block_count": shape.layers,
        "context_length": 32768,
        "embedding_length": shape.hidden,
        "feed_forward_length": shape.feed_forward,
        "attention.head_count": shape.heads,
        "attention.head_count_kv": shape.kv_heads,
        "attention.key_length": shape.head_dim,
        "attention.value_length": shape.head_dim,
    }
    if shape.architecture == "qwen3moe":
        sizes |= {"expert_count": shape.experts, "expert_used_count": shape.chosen_experts}
        sizes["expert_feed_forward_length"] = shape.feed_forward
    if shape.architecture == "qwen35":
        sizes |= {"ssm.conv_kernel": 4, "ssm.state_size": DELTA_DIM, "ssm.group_count": DELTA_HEADS}
        sizes |= {"ssm.time_step_rank": DELTA_HEADS, "ssm.inner_size": DELTA_HEADS * DELTA_DIM}
        sizes |= {"full_attention_interval": ATTENTION_PERIOD, "rope.dimension_count": 64}
        writer.add_rope_dimension_sections([11, 11, 10, 0])
    if shape.architecture == "gemma4":
        del sizes["feed_forward_length"]
        layers = [gemma4_layer_shape(shape, index) for index in range(shape.layers)]
        writer.add_feed_forward_length([own.feed_forward for own in layers])
        writer.add_sliding_window_pattern([slides(index) for index in range(shape.layers)])
        writer.add_rope_freq_base_swa(1e4)
        writer.add_final_logit_softcapping(30.0)
        for key in ("attention.key_length", "attention.value_length", "rope.dimension_count"):
            sizes |= {key: shape.head_dim, f"{key}_swa": SLIDING_HEAD_DIM}
        sizes |= {"attention.sliding_window": WINDOW, "attention.shared_kv_layers": SHARED_LAYERS}
        sizes["embedding_length_per_layer_input"] = LAYER_INPUT
    for key, size in sizes.items():
        writer.add_uint32(f"{shape.architecture}.{key}", size)
    writer.add_rope_freq_base(1e6)
    writer.add_layer_norm_rms_eps(1e-6)


def write(path: Path, shape: Shape, kind: str) -> None:
    writer = gguf.GGUFWriter(path, shape.architecture)
    add_sizes(writer, shape)
    add_vocabulary(writer, shape.vocab)
    for name, sides in tensors(shape):
        own = type_of(shape, kind, name, sides)
        tensor = random_tensor(name, sides, own)
        if shape.architecture == "gemma4" and name.endswith("attn_k_norm.weight"):
            # Its attention doesn't scale its scores.
            tensor = tensor.astype(np.float32) / np.float32(sides[0] ** 0.5)
        writer.add_tensor(name, tensor, raw_dtype=own)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    kinds = ["F16", "Q8_0", "Q4_0", "Q4_K_M"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--types", nargs="+", choices=kinds, default=kinds)
    parser.add_argument("--layers", type=int, help="fewer than the model has, for quick tuning")
    arguments = parser.parse_args()

    shape = SHAPES[arguments.shape]
    shape = shape._replace(layers=arguments.layers or shape.layers)
    for kind in arguments.types:
        write(arguments.folder / f"{arguments.shape}-{kind}.gguf", shape, kind)


if __name__ == "__main__":
    main()
