"""Writes a bfloat16 checkpoint with random weights for a config.json, at its full size."""

import argparse
import hashlib
from pathlib import Path

import torch
import transformers
from safetensors.torch import save_file

from seeded_weights import Scales, seeded_tensors


def _scales(model: torch.nn.Module) -> Scales:
    """Attention that doesn't scale its scores would see one token, and rounding would pick it."""
    unscaled = (module for module in model.modules() if getattr(module, "scaling", None) == 1.0)
    head_dim = max((getattr(module, "head_dim", 1) for module in unscaled), default=1)
    return Scales(query_key=1.25 * head_dim**-0.25)


def write_checkpoint(config_json: Path, folder: Path, seed: int) -> Path:
    config = transformers.AutoConfig.from_pretrained(config_json)
    with torch.device("meta"):
        model = getattr(transformers, config.architectures[0])(config)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_bytes(config_json.read_bytes())
    weights = folder / "model.safetensors"
    # Not save_pretrained, whose renaming of tensors changes between releases.
    save_file(dict(seeded_tensors(model, seed, _scales(model))), weights, {"format": "pt"})
    return weights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config_json", type=Path)
    parser.add_argument("out_dir", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if not args.config_json.is_file():
        parser.error(f"{args.config_json} is not a file")
    if any(args.out_dir.glob("*.safetensors")):
        parser.error(f"{args.out_dir} already holds weights")

    torch.set_num_threads(1)
    weights = write_checkpoint(args.config_json, args.out_dir, args.seed)
    with weights.open("rb") as file:
        print(f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {weights}")


if __name__ == "__main__":
    main()
