"""added-tokens.json: what transformers makes of tokens that are declared outside tokenizer.json."""

import json
import tempfile
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer

from common import DATA, write_json

CONFIG = "tokenizer_config.json"
MAP = "special_tokens_map.json"
ADDED = "added_tokens.json"
# The vocabulary is cut to this, so that the model has rows for new tokens.
SIZE = 395
TEXT = "a <|npc|> b<|orc|> the <elf> c <|im_start|> d<|im_end|>e"
TEMPLATE = "{{ eos_token }},{{ pad_token }},{{ npc_token }},{{ orc }},{{ messages[0].content }}"


def _token(content: str, **flags: bool) -> dict[str, Any]:
    off = dict.fromkeys(["lstrip", "normalized", "rstrip", "single_word", "special"], False)
    return {"content": content, **off, **flags}


def _decoder(tokens: dict[int, dict[str, Any]]) -> dict[str, Any]:
    return {"added_tokens_decoder": {str(number): token for number, token in tokens.items()}}


NPC = _token("<|npc|>", special=True)
CASES: dict[str, dict[str, dict[str, Any]]] = {
    "nothing": {},
    "decoder": {CONFIG: _decoder({396: _token("<elf>", lstrip=True), 395: NPC})},
    "decoder with a gap": {CONFIG: _decoder({399: NPC, 1000: _token("<elf>")})},
    "decoder changes flags": {CONFIG: _decoder({1: _token("<|im_start|>", rstrip=True)})},
    "decoder has a role": {CONFIG: _decoder({395: _token("<elf>")}) | {"pad_token": "<elf>"}},
    "decoder hides the older files": {
        CONFIG: _decoder({395: NPC}),
        MAP: {"pad_token": "<|orc|>"},
        ADDED: {"<elf>": 396},
    },
    "added_tokens.json": {ADDED: {"<elf>": 396, "<|npc|>": 395}, MAP: {"pad_token": "<|npc|>"}},
    "map over config": {
        CONFIG: {"pad_token": "<|orc|>"},
        MAP: {"pad_token": _token("<elf>", rstrip=True)},
    },
    "map's list": {MAP: {"additional_special_tokens": ["<|orc|>", "<|npc|>"]}},
    "both lists": {
        CONFIG: {"additional_special_tokens": ["<elf>"]},
        MAP: {"additional_special_tokens": ["<|orc|>"], "extra_special_tokens": ["<|npc|>"]},
    },
    "roles before lists": {
        CONFIG: {
            "additional_special_tokens": ["<elf>"],
            "npc_token": "<|npc|>",
            "pad_token": "<|orc|>",
        }
    },
    "extra list": {CONFIG: {"extra_special_tokens": ["<|orc|>", "<|im_start|>", "<elf>"]}},
    "empty extras": {CONFIG: {"extra_special_tokens": {}, "additional_special_tokens": ["<elf>"]}},
    "extra names": {CONFIG: {"extra_special_tokens": {"orc": "<|orc|>", "npc_token": "<|npc|>"}}},
    "extra names and a list": {
        CONFIG: {"extra_special_tokens": {"orc": "<|orc|>"}, "additional_special_tokens": ["<elf>"]}
    },
    "map's names": {MAP: {"extra_special_tokens": {"orc": "<|orc|>"}, "npc_token": "<|npc|>"}},
}


def _outcome(files: dict[str, dict[str, Any]]) -> dict[str, Any]:
    source = DATA / "tiny-llama"
    tokenizer = json.loads((source / "tokenizer.json").read_text(encoding="utf-8"))
    model = tokenizer["model"]
    del model["merges"][SIZE - len(model["vocab"]) :]
    model["vocab"] = {token: number for token, number in model["vocab"].items() if number < SIZE}
    config = json.loads((source / CONFIG).read_text(encoding="utf-8")) | files.get(CONFIG, {})
    with tempfile.TemporaryDirectory() as folder:
        for name, content in (files | {"tokenizer.json": tokenizer, CONFIG: config}).items():
            (Path(folder) / name).write_text(json.dumps(content), encoding="utf-8")
        loaded = AutoTokenizer.from_pretrained(folder)
    ids = loaded.encode(TEXT, add_special_tokens=False)
    messages = [{"role": "user", "content": "hello"}]
    return {
        "files": files,
        "ids": ids,
        "plain": loaded.decode(ids, skip_special_tokens=True),
        "prompt": loaded.apply_chat_template(messages, chat_template=TEMPLATE, tokenize=False),
    }


def make() -> None:
    cases = {name: _outcome(files) for name, files in CASES.items()}
    shared = {"size": SIZE, "text": TEXT, "template": TEMPLATE}
    write_json(DATA / "added-tokens.json", shared | {"cases": cases})
