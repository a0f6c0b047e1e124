"""gold.json: a decoder's logits, hidden states and greedy continuation."""

from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from common import write_f32, write_json

PAGE_TOKENS = 32
STEPS = 24
MIN_MARGIN = 0.01
MIN_DISTINCT = 16


def load_decoder(source: str | Path, **options: Any) -> Any:
    return AutoModelForCausalLM.from_pretrained(
        source, dtype=torch.float32, attn_implementation="eager", **options
    ).eval()


@torch.no_grad()
def last_logits(model: Any, ids: list[int]) -> torch.Tensor:
    """Runs the whole sequence, so that no reference depends on a KV cache."""
    return model(torch.tensor([ids]), use_cache=False, logits_to_keep=1).logits[0, -1]


def _traced_prefill(model: Any, ids: list[int]) -> tuple[torch.Tensor, list[torch.Tensor]]:
    """Returns the last token's logits, and its state after each layer and the final norm."""
    states: list[torch.Tensor] = []

    def record(_module: Any, _inputs: Any, output: torch.Tensor) -> None:
        assert output.shape == (1, len(ids), model.config.hidden_size)
        states.append(output[0, -1].clone())

    hooks = [m.register_forward_hook(record) for m in [*model.model.layers, model.model.norm]]
    logits = last_logits(model, ids)
    for hook in hooks:
        hook.remove()
    return logits, states


def _greedy(model: Any, ids: list[int]) -> tuple[list[int], float]:
    """Returns the continuation and the smallest top-2 logit margin along it."""
    tokens: list[int] = []
    margins: list[float] = []
    for _ in range(STEPS):
        top = last_logits(model, ids + tokens).topk(2)
        tokens.append(int(top.indices[0]))
        margins.append(float(top.values[0] - top.values[1]))
    return tokens, min(margins)


def write_gold(folder: Path, model: Any, prompt_ids: list[int]) -> None:
    assert 70 < len(prompt_ids) <= 3 * PAGE_TOKENS, len(prompt_ids)
    logits, (*layers, hidden) = _traced_prefill(model, prompt_ids)
    continuation, margin = _greedy(model, prompt_ids)

    assert continuation[0] == int(logits.argmax())
    assert margin > MIN_MARGIN, f"rounding could flip a step with margin {margin}"
    assert len(set(continuation)) >= MIN_DISTINCT, continuation
    assert isinstance(model.config.eos_token_id, int)
    assert model.config.eos_token_id not in continuation

    logits_file = "last_logits.bin"
    write_f32(folder / logits_file, logits)
    write_json(
        folder / "gold.json",
        {
            "prompt_ids": prompt_ids,
            "prefill_argmax": continuation[0],
            "continuation": continuation,
            "last_logits_bin": logits_file,
            "last_hidden": hidden.tolist(),
            "layer_hidden": [{"norm": float(state.norm())} for state in layers],
        },
    )
    print(f"{folder.name}: {len(prompt_ids)} prompt tokens, smallest margin {margin:.4f}")
