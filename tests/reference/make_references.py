"""Remakes everything in tests/data except prose.txt."""

import torch
from transformers.utils import logging

import blocks
import minilm
import smollm2
import tiny_bert
import tiny_llama


def main() -> None:
    # The order of floating-point sums depends on the number of threads.
    torch.set_num_threads(1)
    torch.use_deterministic_algorithms(True)
    logging.disable_progress_bar()
    blocks.make()
    tiny_llama.make()
    tiny_bert.make()
    minilm.make()
    smollm2.make()


if __name__ == "__main__":
    main()
