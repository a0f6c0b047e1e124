"""Writes a Qwen3-TTS folder with random weights, with the same bits on every machine."""

import argparse
import json
import math
import os
import re
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

Json = dict[str, Any]

CHUNK = 1 << 17
ITEM_BYTES = {"BF16": 2, "F32": 4}
TALKER_FILE = "model.safetensors"
CODEC_FILE = "speech_tokenizer/model.safetensors"

# The values of the released checkpoints.
GENERATION: Json = {
    "do_sample": True,
    "temperature": 0.9,
    "top_k": 50,
    "top_p": 1.0,
    "repetition_penalty": 1.05,
    "subtalker_dosample": True,
    "subtalker_temperature": 0.9,
    "subtalker_top_k": 50,
    "subtalker_top_p": 1.0,
    "max_new_tokens": 8192,
}
# qwen-tts does not load a codec without this.
FEATURE_EXTRACTOR: Json = {
    "feature_extractor_type": "EncodecFeatureExtractor",
    "sampling_rate": 24000,
}
# The prompt is sliced by count, so the role must be one token. The first word always is.
WORDS = ["assistant", "user", "Ġthe", "Ġand", "Ġof", "Ġto", "Ġin", "Ġwas", "Ġthat", "Ġa", "ing"]

# The mean and standard deviation of the first pattern that a name matches.
FIXED = {
    r"\.cluster_usage$": (2.0, 0.5),
    r"rvq_first.*\.embedding_sum$": (0.0, 1.0),
    r"\.embed(ding)?_sum$": (0.0, 0.5),
    r"\.initialized$": (1.0, 0.0),
    r"\.alpha$": (-0.3, 0.3),
    r"\.beta$": (0.4, 0.5),
    r"\.(scale|gamma)$": (0.5, 0.2),
    r"\.bias$": (0.0, 0.1),
    r"\.[qk]_norm\.weight$": (1.25, 0.3),
    r"norm\.weight$": (1.0, 0.25),
    r"\.text_embedding\.": (0.0, 1.5),
    r"\.codec_embedding\.weight$": (0.0, 0.75),
    r"\.codec_embedding\.": (0.0, 0.3),
}
# Other weights have a standard deviation of gain / sqrt(inputs).
GAINS = {
    r"\.(codec_head|lm_head)\.": 4.0,
    r"pre_transformer.*\.[qk]_proj\.": 1.25,
    r"\.conv2\.conv\.": 0.4,
}
# Brings the waveform to about a quarter of full scale.
OUTPUT_GAIN = 0.12


class Tensor(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: str


def _distribution(tensor: Tensor) -> tuple[float, float]:
    """Returns a mean and a standard deviation under which the tensor affects the output."""
    name, shape, _ = tensor
    for pattern, distribution in FIXED.items():
        if re.search(pattern, name):
            return distribution
    # Transposed convolutions are [inputs, outputs, kernel]. One tap or two reach each output.
    if re.fullmatch(r"decoder\.upsample\.\d+\.0\.conv\.weight", name):
        return 0.0, 1 / math.sqrt(shape[0])
    if re.fullmatch(r"decoder\.decoder\.\d+\.block\.1\.conv\.weight", name):
        return 0.0, 0.8 / math.sqrt(2 * shape[0])
    gain = next((gain for pattern, gain in GAINS.items() if re.search(pattern, name)), 1.0)
    if name.startswith("decoder.decoder.") and shape[0] == 1:
        gain = OUTPUT_GAIN
    return 0.0, gain / math.sqrt(math.prod(shape[1:]))


def _chunk(tensor: Tensor, start: int, seed: int) -> bytes:
    """Sums four uniform integers per value: close to normal, and independent of the C library."""
    count = min(CHUNK, math.prod(tensor.shape) - start)
    mean, std = _distribution(tensor)
    # NumPy guarantees that this generator's raw stream never changes.
    bits = np.random.PCG64([seed, zlib.crc32(tensor.name.encode()), start])
    parts = np.asarray(bits.random_raw(count), dtype="<u8").view("<i2").reshape(4, -1)
    values = parts.sum(axis=0, dtype=np.float32)
    values *= np.float32(std * math.sqrt(3.0) / 65536)
    values += np.float32(mean)
    if tensor.dtype == "F32":
        return values.astype("<f4").tobytes()
    return ((values.view(np.uint32) + 0x8000) >> 16).astype("<u2").tobytes()


def write_weights(path: Path, tensors: list[Tensor], seed: int, threads: int) -> None:
    """Writes a safetensors file in chunks that are made in parallel and never all held."""
    header: Json = {"__metadata__": {"format": "pt"}}
    chunks = []
    end = 0
    for tensor in sorted(tensors):
        count, size = math.prod(tensor.shape), ITEM_BYTES[tensor.dtype]
        offsets = [end, end + count * size]
        header[tensor.name] = {
            "dtype": tensor.dtype,
            "shape": tensor.shape,
            "data_offsets": offsets,
        }
        chunks += [(tensor, start, end + start * size) for start in range(0, count, CHUNK)]
        end = offsets[1]
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(len(text).to_bytes(8, "little") + text)

    def write(chunk: tuple[Tensor, int, int]) -> None:
        tensor, start, offset = chunk
        with path.open("r+b") as file:
            file.seek(8 + len(text) + offset)
            file.write(_chunk(tensor, start, seed))

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(write, chunks))


def _write_json(path: Path, value: Json, indent: int | None = 2) -> None:
    text = json.dumps(value, ensure_ascii=False, indent=indent)
    path.write_text(text + "\n", encoding="utf-8", newline="\n")


def write_tokenizer(folder: Path, config: Json) -> None:
    """Writes a byte-level BPE of a few words, with fillers that put tokens at the config's ids."""
    visible = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    pieces = [chr(code) for code in [*visible, *range(256, 512 - len(visible))]]
    merged = {
        word[: end + 1]: f"{word[:end]} {word[end]}"
        for word in WORDS
        for end in range(1, len(word))
    }
    pieces += [piece for piece in merged if piece != "assistant"]
    first_special = config["im_start_token_id"] - 1
    assert len(pieces) <= config["assistant_token_id"] < first_special
    pieces += [f"<{index}>" for index in range(len(pieces), first_special)]
    pieces[config["assistant_token_id"]] = "assistant"
    specials = {
        first_special: "<|endoftext|>",
        config["im_start_token_id"]: "<|im_start|>",
        config["im_end_token_id"]: "<|im_end|>",
        config["tts_pad_token_id"]: "<tts_pad>",
        config["tts_bos_token_id"]: "<tts_text_bos>",
        config["tts_eos_token_id"]: "<tts_text_eod>",
    }
    flags = dict.fromkeys(["lstrip", "normalized", "rstrip", "single_word"], False)
    added = {
        str(index): {"content": specials.get(index, f"<|{index}|>"), **flags, "special": True}
        for index in range(first_special, max(specials) + 1)
    }
    _write_json(folder / "vocab.json", {piece: i for i, piece in enumerate(pieces)}, None)
    merges = "\n".join(["#version: 0.2", *merged.values(), ""])
    (folder / "merges.txt").write_text(merges, encoding="utf-8", newline="\n")
    settings = {
        "tokenizer_class": "Qwen2Tokenizer",
        "add_bos_token": False,
        "add_prefix_space": False,
        "added_tokens_decoder": added,
        "bos_token": None,
        "unk_token": None,
        "eos_token": "<|im_end|>",
        "pad_token": "<|endoftext|>",
    }
    _write_json(folder / "tokenizer_config.json", settings)


def write_settings(folder: Path, config: Json, codec_config: Json) -> None:
    """Writes every file but the weights."""
    codec = folder / "speech_tokenizer"
    codec.mkdir(parents=True, exist_ok=True)
    _write_json(folder / "config.json", config)
    _write_json(folder / "generation_config.json", GENERATION)
    _write_json(codec / "config.json", codec_config)
    _write_json(codec / "preprocessor_config.json", FEATURE_EXTRACTOR)
    write_tokenizer(folder, config)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config_json", type=Path)
    parser.add_argument(
        "inventory_json", type=Path, help="`tensors`, each with a name, shape, dtype and source"
    )
    parser.add_argument("codec_config_json", type=Path, help="needs no `encoder_config`")
    parser.add_argument("out_dir", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, default=min(os.cpu_count() or 1, 16))
    args = parser.parse_args()
    inputs = [args.config_json, args.inventory_json, args.codec_config_json]
    for path in inputs:
        if not path.is_file():
            parser.error(f"{path} is not a file")
    if any(args.out_dir.rglob("*.safetensors")):
        parser.error(f"{args.out_dir} already holds weights")

    config, inventory, codec_config = (json.loads(path.read_bytes()) for path in inputs)
    files: dict[str, list[Tensor]] = {TALKER_FILE: [], CODEC_FILE: []}
    for row in inventory["tensors"]:
        if row["source"] not in files or row["dtype"] not in ITEM_BYTES:
            parser.error(f"cannot write {row['name']} as {row['dtype']} in {row['source']}")
        files[row["source"]].append(Tensor(row["name"], tuple(row["shape"]), row["dtype"]))
    write_settings(args.out_dir, config, codec_config)
    for name, tensors in files.items():
        write_weights(args.out_dir / name, tensors, args.seed, args.threads)


if __name__ == "__main__":
    main()
