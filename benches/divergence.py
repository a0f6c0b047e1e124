"""Each engine's mean KL divergence on quantised GGUF files, from llama.cpp on the F16 one."""

import argparse
from contextlib import closing
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from inlay_abi import Inlay, on_cpu
from llama_cpu import LlamaCpu
from workloads import PROSE, Test

WINDOW = 512


def log_softmax(logits: NDArray[np.float32]) -> NDArray[np.float32]:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("f16", type=Path)
    parser.add_argument("files", nargs="+", type=Path, metavar="GGUF")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--cpu-kernels", default="auto")
    arguments = parser.parse_args()

    def llama(path: Path) -> LlamaCpu:
        return LlamaCpu(path, arguments.threads, Test(prefill=WINDOW), flash=False)

    with closing(llama(arguments.f16)) as original:
        tokens = original.tokenize(PROSE)
        windows = [tokens[end - WINDOW : end] for end in range(WINDOW, len(tokens) + 1, WINDOW)]
        expected = [log_softmax(original.all_logits(window)) for window in windows]

    def divergence(engine: Inlay | LlamaCpu) -> float:
        with closing(engine):
            actual = (log_softmax(engine.all_logits(window)) for window in windows)
            pairs = zip(expected, actual, strict=True)
            return float(np.mean([(np.exp(p) * (p - q)).sum(axis=1) for p, q in pairs]))

    print(f"| Mean KL on {WINDOW * len(windows)} tokens | inlay | llama.cpp | Ratio |")
    print("| --- " * 4 + "|")
    for path in arguments.files:
        ours = divergence(on_cpu(path, arguments.threads, arguments.cpu_kernels))
        theirs = divergence(llama(path))
        print(f"| {path.stem} | {ours:.4f} | {theirs:.4f} | {ours / theirs:.2f} |", flush=True)


if __name__ == "__main__":
    main()
