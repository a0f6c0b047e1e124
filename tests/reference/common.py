"""Paths, pinned models and file formats shared by the fixture scripts."""

import json
import shutil
from pathlib import Path
from typing import Any, NamedTuple

import torch

DATA = Path(__file__).resolve().parent.parent / "data"


class HubModel(NamedTuple):
    name: str
    revision: str


SMOLLM2 = HubModel(
    "HuggingFaceTB/SmolLM2-135M-Instruct", "12fd25f77366fa6b3b4b768ec3050bf629380bac"
)
MINILM = HubModel(
    "sentence-transformers/all-MiniLM-L6-v2", "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
)
GPT2 = HubModel("openai-community/gpt2", "607a30d783dfa663caf39e06633721c8d4cfcd7e")
SMOLLM2_360M = HubModel(
    "HuggingFaceTB/SmolLM2-360M-Instruct", "a10cc1512eabd3dde888204e902eca88bddb4951"
)
MPNET = HubModel(
    "sentence-transformers/all-mpnet-base-v2", "e8c3b32edf5434bc2275fc9bab85f82640a19130"
)
MULTILINGUAL_MINILM = HubModel(
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
)
E5_SMALL = HubModel("intfloat/e5-small-v2", "ffb93f3bd4047442299a41ebb6fa998a38507c52")
MS_MARCO = HubModel(
    "cross-encoder/ms-marco-MiniLM-L6-v2", "233902d25c440f23af6f7d6e94d2946bac0bee0a"
)
SST2 = HubModel(
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "714eb0fa89d2f80546fda750413ed43d93601a13",
)
NER = HubModel("dslim/bert-base-NER", "d1a3e8f13f8c3566299d95fcfc9a8d2382a9affc")
WHISPER_TINY = HubModel("openai/whisper-tiny", "169d4a4341b33bc18d8881c4b69c2e104e1cc0af")
WHISPER_BASE = HubModel("openai/whisper-base", "e37978b90ca9030d5170a5c07aadb050351a65bb")


def prose() -> str:
    return (DATA / "prose.txt").read_text(encoding="utf-8")


def fresh_folder(name: str) -> Path:
    """Returns an empty fixture folder, so that no stale file outlives a run."""
    folder = DATA / name
    if folder.exists():
        shutil.rmtree(folder)
    folder.mkdir(parents=True)
    return folder


def _render(value: Any, indent: str, allow_nan: bool) -> str:
    inner = indent + "  "
    if isinstance(value, dict) and value:
        rows = [f"{inner}{json.dumps(k)}: {_render(v, inner, allow_nan)}" for k, v in value.items()]
        return "{\n" + ",\n".join(rows) + f"\n{indent}}}"
    if isinstance(value, list) and any(isinstance(v, dict) for v in value):
        rows = [inner + _render(v, inner, allow_nan) for v in value]
        return "[\n" + ",\n".join(rows) + f"\n{indent}]"
    return json.dumps(value, ensure_ascii=False, allow_nan=allow_nan)


def write_json(path: Path, value: Any, *, allow_nan: bool = False) -> None:
    """Writes indented JSON, with each list of numbers on one line."""
    path.write_text(_render(value, "", allow_nan) + "\n", encoding="utf-8", newline="\n")


def write_f32(path: Path, values: torch.Tensor) -> None:
    """Writes row-major little-endian f32 with no header."""
    path.write_bytes(values.detach().numpy().astype("<f4").tobytes())
