"""Remakes the fixtures that need only requirements.txt, or what the named scripts write."""

import argparse

import torch
from transformers.utils import logging

import adapters
import added_tokens
import assistants
import classifiers
import codebooks
import decoder_rerankers
import hearing
import hub_models
import minilm
import prediction_heads
import smollm2
import tiny_bert
import tiny_decoders
import tiny_encoders
import tiny_llama
import tiny_rerankers
import vocab_files

SCRIPTS = {
    script.__name__: script.make
    for script in [
        codebooks,
        tiny_llama,
        tiny_bert,
        tiny_decoders,
        prediction_heads,
        assistants,
        adapters,
        tiny_encoders,
        tiny_rerankers,
        decoder_rerankers,
        classifiers,
        vocab_files,
        added_tokens,
        minilm,
        smollm2,
        hub_models,
        hearing,
    ]
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scripts", nargs="*", metavar="SCRIPT", help=", ".join(SCRIPTS))
    names = parser.parse_args().scripts or list(SCRIPTS)
    if unknown := set(names) - set(SCRIPTS):
        parser.error(f"unknown scripts: {', '.join(sorted(unknown))}")

    # The order of floating-point sums depends on the number of threads.
    torch.set_num_threads(1)
    torch.use_deterministic_algorithms(True)
    logging.disable_progress_bar()
    for name in names:
        SCRIPTS[name]()


if __name__ == "__main__":
    main()
