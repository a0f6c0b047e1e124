"""The files that make a checkpoint a sentence-transformers model."""

import math
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import torch
from safetensors.torch import save_file
from sentence_transformers import SentenceTransformer

from common import write_json

POOLING_MODES = [
    "cls_token",
    "mean_tokens",
    "max_tokens",
    "mean_sqrt_len_tokens",
    "weightedmean_tokens",
    "lasttoken",
]
TANH = "torch.nn.modules.activation.Tanh"
IDENTITY = "torch.nn.modules.linear.Identity"


class Dense(NamedTuple):
    in_features: int
    out_features: int
    bias: bool
    activation_function: str


class Modules(NamedTuple):
    max_seq_length: int
    pooling: str
    dense: tuple[Dense, ...] = ()
    normalize: bool = False
    prompts: dict[str, str] | None = None
    include_prompt: bool = True


def _save_dense(folder: Path, dense: Dense, rng: np.random.RandomState) -> None:
    shape = (dense.out_features, dense.in_features)
    values = {"linear.weight": rng.normal(0.0, 1 / math.sqrt(dense.in_features), shape)}
    if dense.bias:
        values["linear.bias"] = rng.normal(0.0, 0.2, dense.out_features)
    folder.mkdir()
    write_json(folder / "config.json", dense._asdict())
    tensors = {name: torch.from_numpy(value).float() for name, value in values.items()}
    save_file(tensors, folder / "model.safetensors")


def save_classic(folder: Path, modules: Modules, hidden: int) -> None:
    """Writes the layout of most hub models. As there, Normalize has a path but no folder."""
    kinds = ["Transformer", "Pooling", *["Dense"] * len(modules.dense)]
    kinds += ["Normalize"] * modules.normalize
    write_json(
        folder / "modules.json",
        [
            {
                "idx": i,
                "name": str(i),
                "path": f"{i}_{kind}" if i else "",
                "type": f"sentence_transformers.models.{kind}",
            }
            for i, kind in enumerate(kinds)
        ],
    )
    (folder / "1_Pooling").mkdir()
    write_json(
        folder / "1_Pooling" / "config.json",
        {
            "word_embedding_dimension": hidden,
            **{f"pooling_mode_{mode}": mode == modules.pooling for mode in POOLING_MODES},
            "include_prompt": modules.include_prompt,
        },
    )
    rng = np.random.RandomState(0)
    for i, dense in enumerate(modules.dense, start=2):
        _save_dense(folder / f"{i}_Dense", dense, rng)
    write_json(
        folder / "sentence_bert_config.json",
        {"max_seq_length": modules.max_seq_length, "do_lower_case": False},
    )
    write_json(
        folder / "config_sentence_transformers.json",
        {"prompts": modules.prompts or {}, "default_prompt_name": None},
    )


def resave(folder: Path) -> None:
    """Replaces the folder by what the installed sentence-transformers saves for it."""
    with TemporaryDirectory() as classic:
        shutil.copytree(folder, classic, dirs_exist_ok=True)
        shutil.rmtree(folder)
        model = SentenceTransformer(classic, device="cpu", model_kwargs={"dtype": torch.bfloat16})
        model.save(str(folder), create_model_card=False)
