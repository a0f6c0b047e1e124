"""References for SmolLM2-135M-Instruct."""

from huggingface_hub import hf_hub_download
from transformers import AutoTokenizer

from common import SMOLLM2, fresh_folder, prose
from decoder_gold import load_decoder, write_gold
from decoder_text import chat_ids, write_text

QUESTION = (
    "Our town's ferry is closing after nearly two centuries because a new bridge has taken "
    "most of its passengers. Write a short paragraph for the local newspaper explaining what "
    "the ferry meant to the people who lived on both sides of the river."
)
MIN_PROSE_TOKENS = 2100


def make() -> None:
    name, revision = SMOLLM2
    tokenizer = AutoTokenizer.from_pretrained(name, revision=revision)
    prose_tokens = len(tokenizer.encode(prose()))
    assert prose_tokens >= MIN_PROSE_TOKENS, prose_tokens
    print(f"prose.txt: {prose_tokens} tokens")

    model = load_decoder(name, revision=revision)
    folder = fresh_folder("smollm2-135m")
    write_gold(folder, model, chat_ids(tokenizer, [{"role": "user", "content": QUESTION}]))
    write_text(folder, tokenizer, hf_hub_download(name, "tokenizer.json", revision=revision))
