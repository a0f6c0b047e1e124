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


def prose() -> str:
    return (DATA / "prose.txt").read_text(encoding="utf-8")


def fresh_folder(name: str) -> Path:
    """Returns an empty fixture folder, so that no stale file outlives a run."""
    folder = DATA / name
    if folder.exists():
        shutil.rmtree(folder)
    folder.mkdir(parents=True)
    return folder


def _render(value: Any, indent: str) -> str:
    inner = indent + "  "
    if isinstance(value, dict) and value:
        rows = [f"{inner}{json.dumps(k)}: {_render(v, inner)}" for k, v in value.items()]
        return "{\n" + ",\n".join(rows) + f"\n{indent}}}"
    if isinstance(value, list) and any(isinstance(v, dict) for v in value):
        rows = [inner + _render(v, inner) for v in value]
        return "[\n" + ",\n".join(rows) + f"\n{indent}]"
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


def write_json(path: Path, value: Any) -> None:
    """Writes indented JSON, with each list of numbers on one line."""
    path.write_text(_render(value, "") + "\n", encoding="utf-8", newline="\n")


def write_f32(path: Path, values: torch.Tensor) -> None:
    """Writes row-major little-endian f32 with no header."""
    path.write_bytes(values.detach().numpy().astype("<f4").tobytes())
