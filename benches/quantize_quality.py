"""Compares `il quantize` with llama-quantize, and prints a table of sizes and KL divergences.

Both sets of files are run by inlay, against the same original. Make llama.cpp's from an F16 file:
    llama-quantize model-F16.gguf model-Q4_0.gguf Q4_0
"""

from __future__ import annotations

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

IL = Path(__file__).parent.parent / "target/release/il"


def measure(arguments: argparse.Namespace, file: Path) -> list[str]:
    command = [str(IL), "parity", "--json", "--backend", "cpu", "--model", str(file)]
    command += ["--original", arguments.model, "--text", arguments.text]
    command += ["--max-tokens", str(arguments.max_tokens)]
    report = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    return [f"{file.stat().st_size:,}", f"{report['kl_mean']:.4f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="the original's folder or Hugging Face id")
    parser.add_argument("peers", help="llama.cpp's files, with {} for such names as Q4_0")
    parser.add_argument("text", help="the text to measure on")
    parser.add_argument("calibration", help="another text, to calibrate on")
    parser.add_argument("--weights", nargs="+", default=["q8_0", "q4_k_m", "q4_0"])
    parser.add_argument("--calibrated", nargs="+", default=["q4_k_m", "q4_0"])
    parser.add_argument("--max-tokens", type=int, default=8192)
    arguments = parser.parse_args()

    print("| Weights | Written by | Bytes | Mean KL |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        own = Path(folder, "model.gguf")
        for weights in arguments.weights:
            peer = Path(arguments.peers.format(weights.upper()))
            print("|", " | ".join([weights, "llama-quantize", *measure(arguments, peer)]), "|")
            ways: dict[str, list[str]] = {"inlay": []}
            if weights in arguments.calibrated:
                ways["inlay, calibrated"] = ["--calibrate", arguments.calibration]
            for name, flags in ways.items():
                command = [str(IL), "quantize", "--force", "--model", arguments.model]
                command += ["--output", str(own), "--weights", weights, *flags]
                subprocess.run(command, check=True, capture_output=True)
                print("|", " | ".join([weights, name, *measure(arguments, own)]), "|", flush=True)


if __name__ == "__main__":
    main()
