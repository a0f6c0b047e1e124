"""rerankers/: a tiny random cross-encoder and its scores for each family."""

from common import fresh_folder
from encoder_families import RERANKERS, Reranker, token_settings
from scores import MIN_GAP, compute_scores, load_reranker, smallest_gap, write_scores
from seeded_weights import Scales
from tiny_checkpoint import save_checkpoint
from tiny_tokenizers import check_tokenizer_json, save_tokenizer

SCALES = Scales(embedding=1.0, query_key=1.8)
MAX_SEEDS = 100


def make_reranker(reranker: Reranker) -> None:
    """Keeps the first seed under which rounding cannot change the order of the scores."""
    folder = fresh_folder(f"rerankers/{reranker.name}")
    tokenizer = reranker.tokenizer()
    save_tokenizer(folder, tokenizer, reranker.max_length)
    for seed in range(MAX_SEEDS):
        save_checkpoint(folder, reranker.config | token_settings(tokenizer), seed, SCALES)
        model = load_reranker(folder)
        cases = compute_scores(model)
        if smallest_gap(cases) > MIN_GAP:
            break
    assert smallest_gap(cases) > MIN_GAP, reranker.name
    assert model.max_seq_length == reranker.max_length
    texts = [case[side] for case in cases for side in ["query", "document"]]
    check_tokenizer_json(folder, model.tokenizer, texts)
    write_scores(folder, model, cases)


def make() -> None:
    for reranker in RERANKERS:
        make_reranker(reranker)
