"""Runs inlay and llama.cpp's Vulkan back end in turn on a GPU, on the same GGUF files.

llama.cpp has flash attention on, and is run by its own llama-bench and llama-batched-bench,
which don't sample. inlay draws a token from the best 40 after every step.
Each file is also checked against inlay's exact arithmetic on the CPU, with the kernels that
were timed.
"""

import argparse
import json
import random
import subprocess
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from statistics import median

import numpy as np
from numpy.typing import NDArray

from inlay_abi import Inlay, options
from workloads import Test, prepared

TESTS = {
    "prefill_512": Test(prefill=512),
    "decode": Test(steps=64),
    "decode_at_4096": Test(depth=4096, steps=64),
    "decode_16_sequences": Test(depth=32, steps=32, sequences=16),
}

# An idle GPU takes a fifth of a second to speed up, so only the later half of the runs count.
SECONDS = 0.8
LEAST_RUNS = 4

LEAST_COSINE = 0.995

TOP_40 = options(top_k=40)


class Sampling(Inlay):
    def step(self, tokens: Sequence[int]) -> None:
        super().step(tokens)
        self.sample(TOP_40)


def later_median(rates: list[float]) -> float:
    return median(rates[len(rates) // 2 :])


def inlay_rates(engine: Inlay, test: Test) -> list[float]:
    engine.start(test.sequences)
    run, rates, start = prepared(engine, test, rest=0), list[float](), time.perf_counter()
    while len(rates) < LEAST_RUNS or time.perf_counter() - start < SECONDS:
        rates.append(run())
    return rates


def json_lines(program: Path, gguf: Path, flags: str) -> list[dict[str, object]]:
    command = [str(program), "-m", str(gguf), "-ngl", "999", *flags.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    lines = (done.stdout + done.stderr).splitlines()
    return [json.loads(line) for line in lines if line.startswith("{")]


def llama_rates(programs: Path, gguf: Path, test: Test, runs: int) -> list[float]:
    if test.sequences == 1:
        flags = f"-fa 1 -p {test.prefill} -n {test.steps} -d {test.depth} -r {runs} -o jsonl"
        rates = json_lines(programs / "llama-bench", gguf, flags)[0]["samples_ts"]
    else:
        flags = f"-fa on -c 4096 -npp {test.depth} -ntg {test.steps} --output-format jsonl"
        flags += f" -npl {','.join([str(test.sequences)] * runs)}"
        rates = [
            row["speed_tg"] for row in json_lines(programs / "llama-batched-bench", gguf, flags)
        ]
    assert isinstance(rates, list)
    return rates


def some_logits(engine: Inlay) -> NDArray[np.float32]:
    """After one row, enough for the tiles of 512, one at depth, and one of each of 16 sequences."""
    rng, rows = random.Random(0), []
    engine.start(1)
    for count in (1, 260, 1):
        engine.decode(rng.choices(range(engine.vocab_size), k=count), 0)
        rows.append(engine.last_logits())
    engine.fork(16)
    engine.step(rng.choices(range(engine.vocab_size), k=16))
    logits = np.concatenate([*rows, engine.last_logits()])
    logits /= np.linalg.norm(logits, axis=1, keepdims=True)
    return logits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder that has llama-bench")
    parser.add_argument("files", nargs="+", type=Path, metavar="GGUF")
    parser.add_argument("--tests", nargs="+", choices=TESTS, default=list(TESTS))
    parser.add_argument("--gpu-kernels", nargs="+", default=["auto"])
    arguments = parser.parse_args()

    print("| Model | Kernels | Test | inlay | llama.cpp | Ratio | Worst cosine |")
    print("| --- " * 7 + "|")
    failures = []
    for gguf in arguments.files:
        with closing(Inlay(gguf, precision="exact", backend="cpu")) as engine:
            expected, theirs = some_logits(engine), dict[str, float]()
        for kernels in arguments.gpu_kernels:
            with closing(Sampling(gguf, backend="gpu", gpu_kernels=kernels)) as engine:
                cosine = (some_logits(engine) * expected).sum(axis=1).min()
                if not cosine >= LEAST_COSINE:
                    failures.append(f"{gguf} with {kernels} has a cosine of only {cosine}")
                for name in arguments.tests:
                    rates = inlay_rates(engine, TESTS[name])
                    if name not in theirs:
                        runs = llama_rates(arguments.programs, gguf, TESTS[name], len(rates))
                        theirs[name] = later_median(runs)
                    ours = later_median(rates)
                    figures = f"{ours:.0f} | {theirs[name]:.0f} | {ours / theirs[name]:.2f}"
                    print(
                        f"| {gguf.stem} | {kernels} | {name} | {figures} | {cosine:.5f} |",
                        flush=True,
                    )
    if failures:
        raise SystemExit("\n".join(failures))


if __name__ == "__main__":
    main()
