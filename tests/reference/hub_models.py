"""References for the other real models: two decoders, three encoders and a reranker."""

from transformers import AutoTokenizer

from common import (
    E5_SMALL,
    GPT2,
    MPNET,
    MS_MARCO,
    MULTILINGUAL_MINILM,
    SMOLLM2_360M,
    HubModel,
    fresh_folder,
    prose,
)
from decoder_gold import load_decoder, write_gold
from decoder_text import chat_ids
from embeddings import SENTENCES, Case, case_of_length, load_encoder, write_embeddings
from minilm import LENGTHS
from scores import compute_scores, load_reranker, write_scores
from smollm2 import QUESTION

GPT2_PROMPT_TOKENS = 77
NON_LATIN = [
    Case("Библиотека закрыта по понедельникам."),
    Case("我们明天早上坐火车去北京。"),
    Case("القهوة ساخنة جداً اليوم"),
    Case("बच्चे बगीचे में खेल रहे हैं।"),
    Case("고양이가 창가에서 자고 있다."),
    # Full-width letters, a ligature and half-width kana, which the normaliser rewrites.
    Case("\uff21\uff22\uff23 \ufb01nal \u2460 \uff76\uff80\uff76\uff85"),
]


def make_gpt2() -> None:
    name, revision = GPT2
    tokenizer = AutoTokenizer.from_pretrained(name, revision=revision)
    ids = tokenizer.encode(prose(), verbose=False)[:GPT2_PROMPT_TOKENS]
    write_gold(fresh_folder("gpt2"), load_decoder(name, revision=revision), ids)


def make_smollm2_360m() -> None:
    name, revision = SMOLLM2_360M
    tokenizer = AutoTokenizer.from_pretrained(name, revision=revision)
    ids = chat_ids(tokenizer, [{"role": "user", "content": f"{QUESTION} Start with the weather."}])
    write_gold(fresh_folder("smollm2-360m"), load_decoder(name, revision=revision), ids)


def make_encoder(name: str, source: HubModel, limit: int, extra: list[Case]) -> None:
    model = load_encoder(source.name, revision=source.revision)
    assert model.max_seq_length == limit
    cases = [*SENTENCES, *(case_of_length(model, tokens) for tokens in LENGTHS), *extra]
    write_embeddings(fresh_folder(name), model, cases)


def make_ms_marco() -> None:
    model = load_reranker(MS_MARCO.name, revision=MS_MARCO.revision)
    write_scores(fresh_folder("ms-marco"), model, compute_scores(model))


def make() -> None:
    make_gpt2()
    make_smollm2_360m()
    make_encoder("mpnet-base", MPNET, 384, [])
    make_encoder("multilingual-minilm", MULTILINGUAL_MINILM, 128, NON_LATIN)
    make_encoder("e5-small", E5_SMALL, 512, [Case("query: when does the bakery open?")])
    make_ms_marco()
