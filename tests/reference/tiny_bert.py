"""A tiny random BERT in the classic sentence-transformers layout, and its references."""

import string
from pathlib import Path
from typing import Any

import torch
from transformers import BertConfig, BertModel, BertTokenizer

from common import fresh_folder
from embeddings import SENTENCES, Case, case_of_length, load_encoder, write_embeddings
from random_weights import randomise
from sentence_modules import Modules, save_classic
from tiny_tokenizers import BERT_SPECIALS, numbered, word_pieces

SEED = 3
HIDDEN = 40
POSITIONS = 64
MAX_SEQ_LENGTH = 48
LENGTHS = [5, 47, 48, 49, 65, 150]


def _save_model(folder: Path) -> None:
    pieces = word_pieces(string.ascii_lowercase + string.digits, 200)
    tokenizer = BertTokenizer(vocab=numbered([*BERT_SPECIALS, *pieces]), model_max_length=POSITIONS)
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
    save_classic(folder, Modules(MAX_SEQ_LENGTH, "cls_token", prompts={"query": "query: "}), HIDDEN)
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
