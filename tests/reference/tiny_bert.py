"""A tiny random BERT in the classic sentence-transformers layout, and its references."""

import re
import string
from collections import Counter
from pathlib import Path
from typing import Any

import torch
from transformers import BertConfig, BertModel, BertTokenizer

from common import fresh_folder, prose, write_json
from embeddings import SENTENCES, Case, case_of_length, load_encoder, write_embeddings
from random_weights import randomise

SEED = 3
HIDDEN = 40
POSITIONS = 64
MAX_SEQ_LENGTH = 48
LENGTHS = [5, 47, 48, 49, 65, 150]


def _vocabulary() -> dict[str, int]:
    """Characters, suffixes and common words. The WordPiece trainer is not deterministic."""
    characters = string.ascii_lowercase + string.digits
    words = Counter(re.findall("[a-z]{2,}", prose().lower()))
    pieces = [
        *["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"],
        *string.punctuation,
        *characters,
        *(f"##{piece}" for piece in [*characters, "ed", "er", "es", "ing", "ion", "ly"]),
        *(word for word, _ in words.most_common(200)),
    ]
    return {piece: index for index, piece in enumerate(pieces)}


def _save_model(folder: Path) -> None:
    tokenizer = BertTokenizer(vocab=_vocabulary(), model_max_length=POSITIONS)
    config = BertConfig(
        vocab_size=len(tokenizer),
        hidden_size=HIDDEN,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=72,
        max_position_embeddings=POSITIONS,
    )
    model = BertModel(config)
    randomise(model, SEED, query_key_gain=2.0)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def _save_modules(folder: Path) -> None:
    """Writes the layout of most hub models; sentence-transformers itself saves a newer one."""
    modules = [("", "Transformer"), ("1_Pooling", "Pooling")]
    write_json(
        folder / "modules.json",
        [
            {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for i, (path, kind) in enumerate(modules)
        ],
    )
    (folder / "1_Pooling").mkdir()
    write_json(
        folder / "1_Pooling" / "config.json",
        {
            "word_embedding_dimension": HIDDEN,
            "pooling_mode_cls_token": True,
            "pooling_mode_mean_tokens": False,
            "pooling_mode_max_tokens": False,
            "pooling_mode_mean_sqrt_len_tokens": False,
            "pooling_mode_weightedmean_tokens": False,
            "pooling_mode_lasttoken": False,
            "include_prompt": True,
        },
    )
    write_json(
        folder / "sentence_bert_config.json",
        {"max_seq_length": MAX_SEQ_LENGTH, "do_lower_case": False},
    )
    write_json(
        folder / "config_sentence_transformers.json",
        {"prompts": {"query": "query: "}, "default_prompt_name": None},
    )


def _check_sensitivity(model: Any, cases: list[Case]) -> None:
    """Asserts that truncating one token early or late cannot match the vectors."""
    texts = [case.text for case in cases if case.prompt_name is None]
    expected = model.encode(texts, convert_to_tensor=True)
    for limit in [MAX_SEQ_LENGTH - 1, MAX_SEQ_LENGTH + 1]:
        model.max_seq_length = limit
        cosines = torch.cosine_similarity(expected, model.encode(texts, convert_to_tensor=True))
        assert cosines.min() < 0.999, limit
    model.max_seq_length = MAX_SEQ_LENGTH


def make() -> None:
    folder = fresh_folder("tiny-bert")
    _save_model(folder)
    _save_modules(folder)
    model = load_encoder(folder)
    assert model.max_seq_length == MAX_SEQ_LENGTH
    assert len(model) == 2 and model[1].pooling_mode == "cls"
    cases = [
        *SENTENCES,
        *(case_of_length(model, tokens) for tokens in LENGTHS),
        Case(SENTENCES[1].text, "query"),
        # Fits without the prompt and is truncated with it.
        case_of_length(model, MAX_SEQ_LENGTH + 3, "query"),
    ]
    write_embeddings(folder, model, cases)
    _check_sensitivity(model, cases)
