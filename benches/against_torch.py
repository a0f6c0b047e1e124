"""Runs inlay and PyTorch in turn on a GPU, in f16, on a model like all-MiniLM-L6-v2.

It gives embeddings a second. inlay starts from text and ends in host memory. PyTorch starts from
tokens that are on the GPU already, in batches of its fastest size.
"""

import argparse
import time
from collections.abc import Callable, Sized
from functools import partial
from pathlib import Path

import torch
from transformers import AutoModel, AutoTokenizer

from inlay_abi import Inlay
from pairs import best, compare, heading
from workloads import random_texts

TEXTS, TOKENS, BATCH_SIZES = 4096, 128, (256, 1024, 4096)
LEAST_COSINE = 0.9999


@torch.inference_mode()
def embed(model: torch.nn.Module, tokens: torch.Tensor, batch_size: int) -> torch.Tensor:
    means = [model(batch).last_hidden_state.mean(dim=1) for batch in tokens.split(batch_size)]
    return torch.nn.functional.normalize(torch.cat(means).float()).cpu()


def rate(run: Callable[[], Sized]) -> float:
    # The first run brings the GPU up to speed.
    run()
    start = time.perf_counter()
    return len(run()) / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the model, as `il pull` gives it")
    parser.add_argument("--gpu-kernels", nargs="+", default=["auto"])
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()

    texts = random_texts(TEXTS, TOKENS, TOKENS)
    tokenizer = AutoTokenizer.from_pretrained(arguments.folder)
    tokens = tokenizer(texts, return_tensors="pt").input_ids.cuda()
    model = AutoModel.from_pretrained(arguments.folder, dtype=torch.float32).cuda().eval()
    expected = embed(model, tokens, BATCH_SIZES[0]).numpy()
    model.half()
    theirs = best([partial(rate, partial(embed, model, tokens, size)) for size in BATCH_SIZES])

    print(heading("PyTorch"))
    for kernels in arguments.gpu_kernels:
        engine = Inlay(arguments.folder, "f16", backend="gpu", gpu_kernels=kernels)
        cosine = (engine.embed(texts) * expected).sum(axis=1).min()
        if not cosine >= LEAST_COSINE:
            raise SystemExit(f"{kernels} has a cosine of only {cosine} with PyTorch in f32")
        ours = partial(rate, partial(engine.embed, texts))
        print(compare(kernels, f"cosine {cosine:.6f}", ours, theirs, arguments.rounds), flush=True)
        engine.close()


if __name__ == "__main__":
    main()
