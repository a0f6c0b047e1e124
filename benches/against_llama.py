"""Runs inlay and llama.cpp in turn on the CPU, on the same GGUF files and threads.

In each test llama.cpp gets its best: flash attention or not, one cache or one for each sequence,
and mapped, repacked or read weights. Build it for this CPU:
    pip install --no-binary llama-cpp-python llama-cpp-python numpy gguf
"""

import argparse
from contextlib import ExitStack, closing
from pathlib import Path

from inlay_abi import on_cpu
from llama_cpu import LlamaCpu
from pairs import Runner, best, compare, heading
from processes import PROCESS_TESTS, runners
from workloads import TESTS, Test, prepared


def engines(
    stack: ExitStack, arguments: argparse.Namespace, gguf: Path, test: Test
) -> list[Runner]:
    ours = on_cpu(gguf, arguments.threads, arguments.cpu_kernels, arguments.weights)
    stack.enter_context(closing(ours)).start(test.sequences)
    peers = [
        stack.enter_context(closing(LlamaCpu(gguf, arguments.threads, test, flash, one_cache)))
        for flash in (False, True)
        for one_cache in {False, test.sequences > 1}
    ]
    return [prepared(ours, test), best([prepared(peer, test) for peer in peers])]


def main() -> None:
    every_test = [*TESTS, *PROCESS_TESTS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="GGUF")
    parser.add_argument("--tests", nargs="+", choices=every_test, default=every_test)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--cpu-kernels", default="auto")
    parser.add_argument("--weights", default="stored", help="for inlay, in tests of throughput")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()

    print(heading("llama.cpp"))
    for gguf in arguments.files:
        for test in arguments.tests:
            with ExitStack() as stack:
                if test in TESTS:
                    ours, theirs = engines(stack, arguments, gguf, TESTS[test])
                else:
                    ours, theirs = runners(test, gguf, arguments.threads, arguments.cpu_kernels)
                # Memory doesn't drift.
                rounds = 1 if test == "peak_mb" else arguments.rounds
                print(compare(gguf.stem, test, ours, theirs, rounds), flush=True)


if __name__ == "__main__":
    main()
