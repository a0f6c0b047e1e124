"""References for all-MiniLM-L6-v2."""

from common import MINILM, fresh_folder
from embeddings import SENTENCES, case_of_length, load_encoder, write_embeddings

# Around the 128 tokens in the model's tokenizer.json and the 256 that really apply.
LENGTHS = [5, 127, 129, 255, 257, 600]


def make() -> None:
    model = load_encoder(MINILM.name, revision=MINILM.revision)
    assert model.max_seq_length == 256
    cases = SENTENCES + [case_of_length(model, tokens) for tokens in LENGTHS]
    write_embeddings(fresh_folder("minilm-l6"), model, cases)
