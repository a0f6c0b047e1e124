"""embeddings.json: an encoder's sentence vectors."""

from pathlib import Path
from typing import Any, NamedTuple

import torch
from sentence_transformers import SentenceTransformer

from common import prose, write_f32, write_json

MAX_LIKENESS = 0.99


class Case(NamedTuple):
    text: str
    prompt_name: str | None = None


SENTENCES = [
    Case(""),
    Case("The ferry stops running in October."),
    Case("Boat service across the river will end this autumn."),
    Case("  How LONG does\tsunlight take to reach us?\n"),
    Case("Crème brûlée à Zürich, s'il vous plaît."),
    Case("今日は良い天気ですね。 Привет, мир 🙂"),
]


def load_encoder(source: str | Path, **options: Any) -> Any:
    return SentenceTransformer(
        str(source),
        device="cpu",
        model_kwargs={"dtype": torch.float32, "attn_implementation": "eager"},
        **options,
    )


def _count_tokens(model: Any, case: Case) -> int:
    """The length before truncation, with the prompt and the special tokens."""
    prompt = model.prompts[case.prompt_name] if case.prompt_name else ""
    return len(model.tokenizer.encode(prompt + case.text, truncation=False, verbose=False))


def case_of_length(model: Any, tokens: int, prompt_name: str | None = None) -> Case:
    """Returns a run of whole words in prose.txt that has exactly `tokens` tokens."""
    # Each length starts far from the next, so that no two cases have similar vectors.
    words = prose().split()[tokens * 97 % 1000 :]
    for start in range(len(words)):
        for end in range(start + 1, len(words) + 1):
            case = Case(" ".join(words[start:end]), prompt_name)
            count = _count_tokens(model, case)
            if count == tokens:
                return case
            if count > tokens:
                break
    raise ValueError(f"prose.txt has no run of {tokens} tokens")


def encode(model: Any, case: Case, **options: Any) -> torch.Tensor:
    """Encodes one text at a time, so that no reference depends on padding."""
    return model.encode(case.text, prompt_name=case.prompt_name, convert_to_tensor=True, **options)


def closest_pair(vectors: torch.Tensor) -> float:
    cosines = torch.cosine_similarity(vectors[:, None], vectors[None], dim=-1)
    return float(cosines.triu(diagonal=1).max())


def write_token_case(folder: Path, model: Any, cases: list[Case], index: int) -> dict[str, Any]:
    vectors_file = "token_vectors.bin"
    write_f32(folder / vectors_file, encode(model, cases[index], output_value="token_embeddings"))
    return {"case": index, "vectors_bin": vectors_file}


def write_shortened(folder: Path, model: Any, cases: list[Case], dimensions: int) -> dict[str, Any]:
    vectors_file = "shortened_vectors.bin"
    vectors = torch.stack([encode(model, case, truncate_dim=dimensions) for case in cases])
    write_f32(folder / vectors_file, vectors)
    return {"dimensions": dimensions, "vectors_bin": vectors_file}


def write_embeddings(folder: Path, model: Any, cases: list[Case], **extras: Any) -> None:
    vectors = torch.stack([encode(model, case) for case in cases])
    closest = closest_pair(vectors)
    assert closest < MAX_LIKENESS, f"two cases are too alike to tell apart: {closest}"

    vectors_file = "vectors.bin"
    write_f32(folder / vectors_file, vectors)
    write_json(
        folder / "embeddings.json",
        {
            "cases": [
                {"text": c.text, "tokens": _count_tokens(model, c), "prompt_name": c.prompt_name}
                for c in cases
            ],
            "dimensions": vectors.shape[1],
            "vectors_bin": vectors_file,
            **extras,
        },
    )
    print(f"{folder.name}: {len(cases)} cases, closest pair at cosine {closest:.4f}")
