"""Runs inlay, faster-whisper and whisper.cpp in turn: seconds for a command of 3 s, and for 60 s.

All have 8-bit weights, pick the likeliest token, and are told the language. The peers' files are
converted from the same folder. Then it times inlay's frames under a budget.
    pip install faster-whisper pywhispercpp transformers torch gguf
    apt install pocketsphinx-testdata
"""

import argparse
import json
import re
import struct
import tempfile
import time
import wave
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

import gguf
import numpy as np
from ctranslate2.converters import TransformersConverter
from faster_whisper import WhisperModel
from huggingface_hub import snapshot_download
from numpy.typing import NDArray
from pywhispercpp.model import Model
from safetensors.numpy import load_file
from transformers import WhisperFeatureExtractor
from transformers.convert_slow_tokenizer import bytes_to_unicode

from inlay_abi import Inlay, on_cpu

RATE = 16000
RECORDINGS = Path("/usr/share/pocketsphinx/test/data/librivox")
Audio: TypeAlias = NDArray[np.float32]

# From transformers' names to OpenAI's, which whisper.cpp has, in this order.
RENAMES = {
    r"^model\.": "",
    r"\.layers\.": ".blocks.",
    r"self_attn_layer_norm": "attn_ln",
    r"encoder_attn_layer_norm": "cross_attn_ln",
    r"final_layer_norm": "mlp_ln",
    r"encoder\.layer_norm": "encoder.ln_post",
    r"decoder\.layer_norm": "decoder.ln",
    r"self_attn": "attn",
    r"encoder_attn": "cross_attn",
    r"q_proj": "query",
    r"k_proj": "key",
    r"v_proj": "value",
    r"out_proj": "out",
    r"fc1": "mlp.0",
    r"fc2": "mlp.2",
    r"embed_positions\.weight": "positional_embedding",
    r"embed_tokens": "token_embedding",
}


def write_ggml(folder: Path, path: Path) -> None:
    """As whisper.cpp's converter and quantiser would, for q8_0."""
    config = json.loads((folder / "config.json").read_text())
    sizes = [config["vocab_size"]]
    for side, positions in [("encoder", "source"), ("decoder", "target")]:
        keys = [
            f"max_{positions}_positions",
            "d_model",
            f"{side}_attention_heads",
            f"{side}_layers",
        ]
        sizes += [config[key] for key in keys]
    filters = WhisperFeatureExtractor.from_pretrained(folder).mel_filters.T.astype("<f4")
    vocab = json.loads((folder / "vocab.json").read_text())
    to_byte = {letter: byte for byte, letter in bytes_to_unicode().items()}
    with path.open("wb") as file:
        # The magic number, and last the version of its blocks with their type.
        file.write(struct.pack("<12i", 0x67676D6C, *sizes, config["num_mel_bins"], 2007))
        file.write(struct.pack("<2i", *filters.shape) + filters.tobytes())
        file.write(struct.pack("<i", len(vocab)))
        for token in sorted(vocab, key=vocab.get):
            file.write(struct.pack("<i", len(token)) + bytes(to_byte[letter] for letter in token))
        for name, tensor in load_file(folder / "model.safetensors").items():
            for old, new in RENAMES.items():
                name = re.sub(old, new, name)
            if "conv" in name and "bias" in name:
                tensor = tensor[:, None]
            kind = gguf.GGMLQuantizationType.F32
            if "weight" in name and tensor.ndim > 1:
                kind = gguf.GGMLQuantizationType["F16" if "conv" in name else "Q8_0"]
            head = [tensor.ndim, len(name), kind, *reversed(tensor.shape)]
            file.write(struct.pack(f"<{len(head)}i", *head) + name.encode())
            file.write(gguf.quantize(tensor.astype(np.float32), kind).tobytes())


def peers(folder: Path, scratch: Path, threads: int) -> dict[str, Callable[[Audio], str]]:
    files = ["tokenizer.json", "preprocessor_config.json"]
    TransformersConverter(str(folder), copy_files=files).convert(
        str(scratch / "ct2"), quantization="int8"
    )
    faster = WhisperModel(str(scratch / "ct2"), "cpu", compute_type="int8", cpu_threads=threads)
    write_ggml(folder, scratch / "ggml.bin")
    cpp = Model(str(scratch / "ggml.bin"), n_threads=threads, redirect_whispercpp_logs_to=None)
    print(f"whisper.cpp has {cpp.system_info()}")

    def with_faster(audio: Audio) -> str:
        segments, _ = faster.transcribe(
            audio,
            language="en",
            beam_size=1,
            temperature=0,
            condition_on_previous_text=False,
            without_timestamps=len(audio) <= 30 * RATE,
        )
        return "".join(segment.text for segment in segments)

    def with_cpp(audio: Audio) -> str:
        segments = cpp.transcribe(
            audio, language="en", temperature_inc=0.0, n_max_text_ctx=0, print_progress=False
        )
        return " ".join(segment.text for segment in segments)

    return {"faster-whisper": with_faster, "whisper.cpp": with_cpp}


def workloads() -> dict[str, Audio]:
    clips = []
    for path in sorted(RECORDINGS.glob("*.wav")):
        with wave.open(str(path)) as file:
            clips.append(np.frombuffer(file.readframes(1 << 30), "<i2") / np.float32(32768))
    minute = np.concatenate([clips[clip] for clip in [0, 1, 2, 3, 4, 3, 0, 4, 2, 1, 0, 4]])
    return {"3 s": clips[1], "60 s": minute[: 60 * RATE]}


def time_frames(inlay: Inlay, audio: Audio, budget_us: int) -> None:
    inlay.start_transcribing(np.repeat(audio, 3), 3 * RATE)
    shares, left = [], 1
    while left:
        start = time.perf_counter()
        left = inlay.run_frame(budget_us)
        shares.append((time.perf_counter() - start) * 1e6 / budget_us)
    within = np.mean(np.array(shares) <= 1.25)
    print(f"{len(shares)} frames of {budget_us} us: {within:.1%} take up to 1.25 times that")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    patterns = ["*.json", "*.txt", "model.safetensors"]
    folder = Path(snapshot_download(arguments.model, allow_patterns=patterns))
    inlay = on_cpu(folder, arguments.threads, "auto", "q8_0")
    with tempfile.TemporaryDirectory() as scratch:
        engines: dict[str, Callable[[Audio], str]] = {
            "inlay": lambda audio: inlay.transcribe(audio, RATE)
        }
        engines |= peers(folder, Path(scratch), arguments.threads)
        for label, audio in workloads().items():
            times: dict[str, list[float]] = {name: [] for name in engines}
            words = {}
            for _ in range(arguments.rounds):
                for name, transcribe in engines.items():
                    start = time.perf_counter()
                    words[name] = len(transcribe(audio).split())
                    times[name].append(time.perf_counter() - start)
            for name, seconds in times.items():
                ratio = min(seconds) / min(times["inlay"])
                figures = f"{min(seconds):7.3f} s at best, ratio {ratio:.2f}, {words[name]} words"
                print(f"{label:5}{name:15}{figures}")
    for budget_us in [2000, 4000]:
        time_frames(inlay, workloads()["60 s"], budget_us)


if __name__ == "__main__":
    main()
