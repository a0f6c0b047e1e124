"""Runs inlay and ONNX Runtime in turn on all-MiniLM-L6-v2: embeddings a second, from plain text.

ONNX Runtime gets batches of similar lengths, at the fastest of three sizes.
    pip install onnxruntime 'tokenizers>=1' huggingface_hub numpy
"""

import argparse
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime as ort
import tokenizers
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

from inlay_abi import on_cpu
from pairs import best, compare, heading
from workloads import PROSE, random_texts

ONNX_ID = "Xenova/all-MiniLM-L6-v2"
ONNX_FILES = {"fp32": "onnx/model.onnx", "int8": "onnx/model_quantized.onnx"}
# inlay's `weights`, and the precision that they are compared with.
PAIRS = (("f32", "fp32"), ("q8_0", "fp32"), ("q8_0", "int8"), ("q4_k_m", "int8"))
# The count of texts, their fewest and most tokens, and the batch sizes to try.
KINDS = {"10 to 40 tokens": (256, 10, 40, (8, 16, 32)), "128 tokens": (48, 128, 128, (2, 4, 16))}


class OnnxEmbedder:
    def __init__(self, precision: str, threads: int) -> None:
        tokenizers.set_max_threads(threads)
        tokenizer = tokenizers.Tokenizer.from_file(hf_hub_download(ONNX_ID, "tokenizer.json"))
        tokenizer.padding, tokenizer.truncation = None, tokenizers.Truncation(256)
        self._tokenizer = tokenizer.compile()
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        model = hf_hub_download(ONNX_ID, ONNX_FILES[precision])
        self._session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def embed(self, texts: Sequence[str], batch_size: int = 16) -> NDArray[np.float32]:
        encoded = [encoding.ids for encoding in self._tokenizer.encode_batch(texts)]
        order = sorted(range(len(texts)), key=lambda index: len(encoded[index]))
        vectors = np.empty((len(texts), 384), np.float32)
        for start in range(0, len(order), batch_size):
            batch = order[start : start + batch_size]
            lengths = np.array([len(encoded[index]) for index in batch])
            mask = np.arange(lengths[-1]) < lengths[:, None]
            ids = np.zeros(mask.shape, np.int64)
            ids[mask] = [token for index in batch for token in encoded[index]]
            inputs = {"input_ids": ids, "attention_mask": mask.astype(np.int64)}
            hidden = self._session.run(None, {**inputs, "token_type_ids": np.zeros_like(ids)})[0]
            vectors[batch] = np.einsum("bt,bth->bh", mask.astype(np.float32), hidden)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors


def rate(embed: Callable[[], NDArray[np.float32]]) -> float:
    # ONNX Runtime's threads spin for a good while after their work.
    time.sleep(0.3)
    start = time.perf_counter()
    return len(embed()) / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the model, as `il pull` gives it")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--cpu-kernels", default="auto")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()

    peers = {precision: OnnxEmbedder(precision, arguments.threads) for precision in ONNX_FILES}
    ours = {
        weights: on_cpu(arguments.folder, arguments.threads, arguments.cpu_kernels, weights)
        for weights in ("f32", "q8_0", "q4_k_m")
    }
    print(heading("ONNX Runtime"))
    for kind, (count, fewest, most, sizes) in KINDS.items():
        texts = random_texts(count, fewest, most)
        fastest = {
            precision: best([partial(rate, partial(peer.embed, texts, size)) for size in sizes])
            for precision, peer in peers.items()
        }
        for weights, precision in PAIRS:
            run, name = (
                partial(rate, partial(ours[weights].embed, texts)),
                f"{weights}, {precision}",
            )
            print(compare(name, kind, run, fastest[precision], arguments.rounds), flush=True)

    sentences = [sentence for sentence in PROSE.split(". ") if sentence.strip()]
    expected = peers["fp32"].embed(sentences)
    for name in [*ours, "int8"]:
        cosines = ((ours.get(name) or peers[name]).embed(sentences) * expected).sum(axis=1)
        print(
            f"{name}: the worst cosine with fp32 in {len(cosines)} sentences is {cosines.min():.6f}"
        )


if __name__ == "__main__":
    main()
