"""Runs `il bench` and llama.cpp in turn on the CPU, and prints a table of the medians.

llama.cpp runs with flash attention on and off, and the faster counts. Build it for this CPU:
    pip install --no-binary llama-cpp-python llama-cpp-python numpy
"""

from __future__ import annotations

import argparse
import json
import subprocess
from pathlib import Path
from statistics import median

from llama_cpu import TESTS, samples

IL = Path(__file__).parent.parent / "target/release/il"


def inlay_rate(arguments: argparse.Namespace, test: str) -> float:
    command = [str(IL), "bench", "--json", "--backend", "cpu", "--repeats", "1", "--tests", test]
    command += ["--model", arguments.model, "--weights", arguments.weights]
    command += ["--threads", str(arguments.threads), "--cpu-kernels", arguments.cpu_kernels]
    report = subprocess.run(command, check=True, capture_output=True).stdout
    return float(json.loads(report)["per_second"][test])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a model's folder or Hugging Face id, for inlay")
    parser.add_argument("weights", help="the format that inlay converts it to, such as q8_0")
    parser.add_argument("gguf", help="the same model in the same format, for llama.cpp")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--cpu-kernels", default="auto")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--tests", nargs="+", choices=TESTS, default=list(TESTS))
    arguments = parser.parse_args()

    print(
        "| Test | inlay, tokens/s | llama.cpp | Ratio | Lowest and highest |\n|---|---|---|---|---|"
    )
    for test in arguments.tests:
        peers = [
            samples(arguments.gguf, TESTS[test], arguments.threads, flash)
            for flash in (False, True)
        ]
        rounds = [
            (inlay_rate(arguments, test), [next(peer) for peer in peers])
            for _ in range(arguments.rounds)
        ]
        ours = [rate for rate, _ in rounds]
        theirs = max(zip(*(rates for _, rates in rounds), strict=True), key=median)
        ratios = [our / their for our, their in zip(ours, theirs, strict=True)]
        cells = [test, f"{median(ours):.0f}", f"{median(theirs):.0f}", f"{median(ratios):.2f}"]
        print("|", " | ".join(cells), f"| {min(ratios):.2f}, {max(ratios):.2f} |", flush=True)


if __name__ == "__main__":
    main()
