"""Runs inlay and llama.cpp's back ends in turn on a GPU, on the same GGUF files.

gpu_workloads.c is compiled for each. A cell has inlay's ratio to the best peer, and then all the
figures. The kernels that were timed are also checked against exact arithmetic.
"""

import argparse
import os
import random
import subprocess
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from inlay_abi import BUILT, Inlay
from workloads import Test

HERE = Path(__file__).parent
FIRST_TOKEN = "first_token_ms"
TESTS = {
    **{f"prefill_{count}": Test(prefill=count) for count in (32, 128, 512, 4096)},
    "decode": Test(steps=32),
    **{f"decode_at_{depth}": Test(depth=depth, steps=32) for depth in (4096, 16384)},
    **{f"decode_{count}_sequences": Test(32, steps=24, sequences=count) for count in (4, 16)},
}

# The CPU checks the first few of these steps, and the GPU's f32 kernels all of them.
CHECKED_STEPS, STEPS_ON_CPU = (1, 32, 128, 512, 2048, 1, 6), 2
LEAST_COSINE = 0.995

NO_MATRICES = {"GGML_VK_DISABLE_COOPMAT": "1", "GGML_VK_DISABLE_COOPMAT2": "1"}


class Engine(NamedTuple):
    program: Path
    device: str

    def figures(self, gguf: Path, tests: list[str], kernels: str) -> list[float]:
        """Those of the tests, and then the first token's, when the driver has kept the shaders."""
        settings = os.environ | (NO_MATRICES if kernels == "no_matrices" else {})
        printed = ""
        for specs in ([",".join(map(str, TESTS[name])) for name in tests], ["first"]):
            command = [str(self.program), str(gguf), self.device, *specs]
            printed += subprocess.check_output(command, env=settings, text=True)
        return [float(figure) for figure in printed.split()]


def compiled(device: str, libraries: Path, *flags: str) -> Engine:
    program = BUILT / f"gpu_workloads_{device}"
    command = ["cc", "-O2", "-Wall", "-Wextra", "-Werror", str(HERE / "gpu_workloads.c"), *flags]
    command += [f"-L{libraries}", f"-Wl,--disable-new-dtags,-rpath,{libraries.resolve()}"]
    subprocess.run([*command, "-o", program], check=True)
    return Engine(program, device)


def peer(source: Path, build: str) -> Engine:
    device, _, libraries = build.partition("=")
    flags = ["-DPEER", "-Wno-deprecated-declarations", "-lllama", "-lggml"]
    flags += [f"-I{source}/include", f"-I{source}/ggml/include", "-Wl,--allow-shlib-undefined"]
    return compiled(device, Path(libraries), *flags)


def directions(engine: Inlay, steps: tuple[int, ...]) -> NDArray[np.float32]:
    """The logits after each step, and after all of them those of 4 and of 16 sequences."""
    rng, rows = random.Random(0), []
    with closing(engine):
        engine.start(1)
        for count in steps:
            engine.decode(rng.choices(range(engine.vocab_size), k=count), 0)
            rows.append(engine.last_logits())
        for sequences in (4, 16) if steps == CHECKED_STEPS else ():
            engine.fork(sequences)
            engine.step(rng.choices(range(engine.vocab_size), k=sequences))
            rows.append(engine.last_logits())
    logits = np.concatenate(rows)
    logits /= np.linalg.norm(logits, axis=1, keepdims=True)
    return logits


def worst_cosine(gguf: Path, kernels: str) -> float:
    expected = directions(Inlay(gguf, precision="exact", backend="gpu"), CHECKED_STEPS)
    on_cpu = Inlay(gguf, precision="exact", backend="cpu")
    expected[:STEPS_ON_CPU] = directions(on_cpu, CHECKED_STEPS[:STEPS_ON_CPU])
    actual = directions(Inlay(gguf, backend="gpu", gpu_kernels=kernels), CHECKED_STEPS)
    return float((actual * expected).sum(axis=1).min())


def cell(test: str, ours: float, *theirs: float) -> str:
    best = min(theirs) if test == FIRST_TOKEN else max(theirs)
    return f"{ours / best:.2f} ({' / '.join(f'{each:,.0f}' for each in (ours, *theirs))})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="llama.cpp's, for its headers")
    parser.add_argument("files", nargs="+", type=Path, metavar="GGUF")
    parser.add_argument(
        "--peers", nargs="+", required=True, metavar="DEVICE=FOLDER", help="as CUDA0=build/bin"
    )
    parser.add_argument("--tests", nargs="+", choices=TESTS, default=list(TESTS))
    parser.add_argument("--gpu-kernels", default="auto", help="no_matrices holds for Vulkan0 too")
    arguments = parser.parse_args()

    kernels, tests = arguments.gpu_kernels, [*arguments.tests, FIRST_TOKEN]
    engines = [compiled(kernels, BUILT, f"-I{HERE.parent}/include", "-linlay")]
    engines += [peer(arguments.source, build) for build in arguments.peers]
    print(f"| File | {' | '.join(tests)} | Worst cosine |\n{'| --- ' * (len(tests) + 2)}|")
    failures = []
    for gguf in arguments.files:
        cosine = worst_cosine(gguf, kernels)
        if not cosine >= LEAST_COSINE:
            failures.append(f"{gguf} has a cosine of only {cosine}")
        figures = [engine.figures(gguf, arguments.tests, kernels) for engine in engines]
        cells = (cell(test, *each) for test, *each in zip(tests, *figures, strict=True))
        print(f"| {gguf.stem} | {' | '.join(cells)} | {cosine:.5f} |", flush=True)
    if failures:
        raise SystemExit("\n".join(failures))


if __name__ == "__main__":
    main()
