"""Writes gold.json and last_logits.bin for `il parity`, by running a decoder in transformers."""

import argparse
import sys
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer

from decoder_gold import STEPS, compute_gold, load_decoder, random_prompt, save_gold, weaknesses

DEFAULT_PROMPT = (
    "The ferry had crossed the river for nearly two centuries when the new bridge opened. Within "
    "a year it had lost most of its passengers, and in October the council voted to close it. On "
    "the last morning, people from both banks queued in the rain for one more crossing. The "
    "captain, who had worked on the boat since she was sixteen, told the local newspaper that"
)
RANDOM_PROMPT_TOKENS = 150
MIN_VOCABULARY = 32


def _find_tokenizer(source: str, revision: str | None) -> Any:
    try:
        tokenizer = AutoTokenizer.from_pretrained(source, revision=revision)
    except (OSError, TypeError, ValueError):
        return None
    # With no tokenizer files, transformers builds one that has only special tokens.
    return tokenizer if tokenizer.vocab_size >= MIN_VOCABULARY else None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a checkpoint folder or a Hugging Face model id")
    parser.add_argument("out_dir", type=Path)
    prompt = parser.add_mutually_exclusive_group()
    prompt.add_argument(
        "--prompt", help="default: a built-in paragraph, or seeded ids if there is no tokenizer"
    )
    prompt.add_argument("--prompt-ids", type=int, nargs="+", metavar="ID")
    parser.add_argument("--steps", type=int, default=STEPS, help="length of the continuation")
    parser.add_argument("--revision", help="the model's branch, tag or commit on the hub")
    return parser


def main() -> None:
    parser = _parser()
    args = parser.parse_args()
    if args.steps < 1:
        parser.error("--steps must be at least 1")
    ids = args.prompt_ids
    if ids is None:
        tokenizer = _find_tokenizer(args.model, args.revision)
        if tokenizer is not None:
            ids = tokenizer.encode(DEFAULT_PROMPT if args.prompt is None else args.prompt)
        elif args.prompt is not None:
            parser.error(f"no tokenizer could be loaded from {args.model}; use --prompt-ids")

    model = load_decoder(args.model, revision=args.revision)
    if ids is None:
        print(f"no tokenizer: using {RANDOM_PROMPT_TOKENS} seeded ids", file=sys.stderr)
        ids = random_prompt(model.config, RANDOM_PROMPT_TOKENS)
    vocab_size = model.config.get_text_config().vocab_size
    if not ids or not all(0 <= token < vocab_size for token in ids):
        parser.error(f"the prompt needs at least one token, with ids from 0 to {vocab_size - 1}")

    gold = compute_gold(model, ids, args.steps)
    args.out_dir.mkdir(parents=True, exist_ok=True)
    save_gold(args.out_dir, gold)
    for weakness in weaknesses(model, gold):
        print(f"warning: {weakness}; another prompt would make a better test", file=sys.stderr)


if __name__ == "__main__":
    main()
