"""vocab-files/: tokenizers stored as vocab.json and merges.txt, or vocab.txt, and their output."""

import json
import string
from collections.abc import Callable
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer

from common import fresh_folder, prose, write_json
from decoder_text import TEXTS, tokenize_case
from tiny_tokenizers import BERT_SPECIALS, ROBERTA_SPECIALS, byte_pieces, numbered, word_pieces

CASES = [
    *TEXTS,
    "I'M sure they'RE here; it's Ann's, we've said, you'd see, I'll go.",
    "a  1 22 333 4444   55555\n\n(the) [end]...\n",
    "nul\x00 bell\x07 soft\u00adhyphen no\u00a0break wide\u3000space \ufffd",
    # WordPiece gives up on a word of over 100 characters.
    f"{'ab' * 50} {'ab' * 50}c",
]
END = "<|endoftext|>"


def _write_lines(path: Path, lines: list[str]) -> None:
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8", newline="\n")


def _write_bpe(folder: Path, before: list[str], after: list[str]) -> int:
    """Returns the vocabulary's size."""
    # Merges that cross words, digits and spaces make the ids depend on how text is split first.
    pieces, merges = byte_pieces(prose()[:1500] + "".join(CASES[:-1]) * 3, 480, split_words=False)
    vocab = numbered([*before, *pieces, *after])
    _write_lines(folder / "vocab.json", [json.dumps(vocab, ensure_ascii=False)])
    _write_lines(folder / "merges.txt", ["#version: 0.2", *(" ".join(pair) for pair in merges)])
    return len(vocab)


def _write_word_pieces(folder: Path, before: list[str], after: list[str]) -> None:
    """Has capitals and accents even when uncased, so that skipping normalisation changes ids."""
    characters = string.ascii_letters + string.digits + "èéûñßåÅö\u0301今日天気你好は"
    _write_lines(folder / "vocab.txt", [*before, *word_pieces(characters, 60), "The", *after])


def _added_token(content: str, **flags: bool) -> dict[str, Any]:
    off = dict.fromkeys(["lstrip", "normalized", "rstrip", "single_word"], False)
    return {"content": content, **off, **flags}


def _gpt2(folder: Path) -> list[str]:
    _write_bpe(folder, [], [END])
    write_json(folder / "config.json", {"model_type": "gpt2"})
    write_json(folder / "tokenizer_config.json", {"model_max_length": 1024})
    return [f"one{END}two {END} three"]


def _qwen2(folder: Path) -> list[str]:
    size = _write_bpe(folder, [], [])
    added = {END: True, "<|im_start|>": True, "<|im_end|>": True, "<tool_call>": False}
    ids = {token: size + i for i, token in enumerate(added)}
    specials = {
        "additional_special_tokens": ["<|im_start|>", "<|im_end|>"],
        "eos_token": "<|im_end|>",
        "pad_token": END,
    }
    write_json(folder / "config.json", {"model_type": "qwen2"})
    write_json(folder / "added_tokens.json", dict(sorted(ids.items())))
    write_json(folder / "special_tokens_map.json", specials)
    write_json(
        folder / "tokenizer_config.json",
        {
            "tokenizer_class": "Qwen2Tokenizer",
            "add_bos_token": False,
            "add_prefix_space": False,
            "added_tokens_decoder": {
                str(ids[token]): _added_token(token, special=special)
                for token, special in added.items()
            },
            "bos_token": None,
            "unk_token": None,
            **specials,
        },
    )
    return [f"<|im_start|>user\nhi <tool_call> there<|im_end|>\n{END}"]


def _roberta(folder: Path) -> list[str]:
    _write_bpe(folder, ROBERTA_SPECIALS, ["<mask>"])
    write_json(folder / "config.json", {"model_type": "roberta"})
    write_json(folder / "tokenizer_config.json", {"model_max_length": 512})
    write_json(
        folder / "special_tokens_map.json", {"mask_token": _added_token("<mask>", lstrip=True)}
    )
    return ["The <mask> stops.</s> <s>Then"]


def _bert(folder: Path, settings: dict[str, Any]) -> list[str]:
    _write_word_pieces(folder, [BERT_SPECIALS[0], "[unused0]", *BERT_SPECIALS[1:]], [])
    write_json(folder / "config.json", {"model_type": "bert"})
    write_json(folder / "tokenizer_config.json", {"model_max_length": 512, **settings})
    return ["The [MASK] stops.[SEP]Then [mask] [unused0]"]


def _mpnet(folder: Path) -> list[str]:
    _write_word_pieces(folder, [*ROBERTA_SPECIALS, *BERT_SPECIALS], ["<mask>"])
    specials = {
        "bos_token": "<s>",
        "eos_token": "</s>",
        "unk_token": "[UNK]",
        "sep_token": "</s>",
        "pad_token": "<pad>",
        "cls_token": "<s>",
        "mask_token": _added_token("<mask>", lstrip=True),
    }
    write_json(folder / "config.json", {"model_type": "mpnet"})
    write_json(folder / "special_tokens_map.json", specials)
    write_json(
        folder / "tokenizer_config.json",
        {"tokenizer_class": "MPNetTokenizer", "do_lower_case": True, "strip_accents": None},
    )
    return ["The <mask> stops.</s>Then [SEP] [UNK] <unk>"]


def make() -> None:
    # Each writes a folder and returns texts that contain its special tokens.
    writers: dict[str, Callable[[Path], list[str]]] = {
        "gpt2": _gpt2,
        "qwen2": _qwen2,
        "roberta": _roberta,
        "bert-uncased": lambda folder: _bert(folder, {}),
        "bert-cased": lambda folder: _bert(folder, {"do_lower_case": False}),
        "mpnet": _mpnet,
    }
    shared = {}
    for name, write in writers.items():
        folder = fresh_folder(f"vocab-files/{name}")
        texts = CASES + write(folder)
        tokenizer = AutoTokenizer.from_pretrained(folder)
        cases = [tokenize_case(tokenizer, text) for text in texts]
        write_json(folder / "text.json", {"tokenize": cases})
        shared[name] = [case["bare_ids"] for case in cases[: len(CASES)]]
    # These pairs share a vocabulary, so only their pipelines tell them apart.
    assert shared["gpt2"] != shared["qwen2"]
    assert shared["bert-uncased"] != shared["bert-cased"]
