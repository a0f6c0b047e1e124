"""text.json: a decoder's tokenisation and chat template."""

from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from common import write_json

TEXTS = [
    "",
    "The ferry doesn't run on Sundays, so we'll walk.",
    "  two leading,   three inside,\t\ta tab\n\n\nand trailing  \r\n ",
    "今日は良い天気ですね。你好世界。안녕하세요",
    "Launch 🚀 day 👍🏽 with the 👨\u200d👩\u200d👧 in 🇳🇴",
    "Crème brûlée, señor, Straße, Ångström, cafe\u0301",
    'fn main() {\n    let v: Vec<u8> = vec![0x1f, 2];\n    println!("{v:?}");\n}\n',
    "3.14159 + 1,000,000 = -2.5e-7 on 2024-02-29 at 23:59",
    "Spaced punctuation , is n't cleaned up . Right ?",
]

CONVERSATIONS = [
    [("user", "What is the capital of France?")],
    [("system", "Answer in one sentence."), ("user", "Why is the sky blue?")],
    [
        ("user", "Name a prime number."),
        ("assistant", "7"),
        ("user", " And a larger one?\nExplain why it is prime.\n"),
    ],
    [("user", "Traduis « déjà vu » en 日本語, s'il te plaît 🙂")],
]


def chat_ids(tokenizer: Any, messages: list[dict[str, str]]) -> list[int]:
    return list(
        tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    )


def tokenize_case(tokenizer: Any, text: str) -> dict[str, Any]:
    bare_ids = tokenizer.encode(text, add_special_tokens=False)
    return {
        "text": text,
        "ids": tokenizer.encode(text, add_special_tokens=True),
        "bare_ids": bare_ids,
        "decoded": tokenizer.decode(bare_ids, clean_up_tokenization_spaces=False),
    }


def write_text(folder: Path, tokenizer: Any, tokenizer_json: str | Path) -> None:
    # transformers may rebuild a tokenizer's pipeline instead of taking it from
    # tokenizer.json. Only cases on which the two agree make sound references.
    stored = Tokenizer.from_file(str(tokenizer_json))

    tokenize = [tokenize_case(tokenizer, text) for text in TEXTS]
    for text, case in zip(TEXTS, tokenize, strict=True):
        assert case["ids"] == stored.encode(text).ids, text
        assert case["bare_ids"] == stored.encode(text, add_special_tokens=False).ids, text
        assert case["decoded"] == stored.decode(case["bare_ids"]), text

    chat = []
    for turns in CONVERSATIONS:
        messages = [{"role": role, "content": content} for role, content in turns]
        ids = chat_ids(tokenizer, messages)
        text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        assert ids == stored.encode(text, add_special_tokens=False).ids, text
        chat.append({"messages": messages, "ids": ids})

    write_json(folder / "text.json", {"tokenize": tokenize, "chat": chat})
