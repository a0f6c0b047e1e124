"""gold.json: a decoder's logits, hidden states and greedy continuation."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
)

from common import write_f32, write_json

PAGE_TOKENS = 32
STEPS = 24
MIN_MARGIN = 0.01
MIN_DISTINCT = 16


class Gold(NamedTuple):
    prompt_ids: list[int]
    logits: torch.Tensor
    # The last prompt token's state after each layer, and after the final norm.
    layers: list[torch.Tensor]
    hidden: torch.Tensor
    continuation: list[int]
    # The smallest gap between the top two logits along the continuation.
    margin: float


def load_decoder(source: str | Path, **options: Any) -> Any:
    config = options.get("config") or AutoConfig.from_pretrained(source, **options)
    is_causal = type(config) in MODEL_FOR_CAUSAL_LM_MAPPING
    loader: Any = AutoModelForCausalLM if is_causal else AutoModelForImageTextToText
    model, report = loader.from_pretrained(
        source,
        dtype=torch.float32,
        attn_implementation="eager",
        output_loading_info=True,
        **options,
    )
    # transformers would go on with random values in their place.
    # Text never reaches the towers for sight and hearing.
    if missing := sorted(key for key in report["missing_keys"] if "_tower." not in key):
        raise ValueError(f"{source} lacks {missing}")
    return model.eval()


@torch.no_grad()
def last_logits(model: Any, ids: list[int]) -> torch.Tensor:
    """Runs the whole sequence, so that no reference depends on a KV cache."""
    return model(torch.tensor([ids]), use_cache=False, logits_to_keep=1).logits[0, -1]


def _traced_prefill(model: Any, ids: list[int]) -> tuple[torch.Tensor, list[torch.Tensor]]:
    """Returns the last token's logits, and its state after each layer and the final norm."""
    states: list[torch.Tensor] = []

    def record(_module: Any, _inputs: Any, output: Any) -> None:
        state = output if isinstance(output, torch.Tensor) else output[0]
        # Layers that share a cache run on the last token alone.
        assert state.shape[:2] in [(1, len(ids)), (1, 1)]
        states.append(state[0, -1].clone())

    base = model.base_model
    decoder = getattr(base, "language_model", getattr(base, "text_model", base))
    layers = decoder.layers if hasattr(decoder, "layers") else decoder.h
    hooks = [module.register_forward_hook(record) for module in [*layers, decoder]]
    logits = last_logits(model, ids)
    for hook in hooks:
        hook.remove()
    assert len(states) == len(layers) + 1
    return logits, states


def greedy(model: Any, ids: list[int], steps: int = STEPS) -> tuple[list[int], float]:
    """Returns the continuation and the smallest top-2 logit margin along it."""
    tokens: list[int] = []
    margins: list[float] = []
    for _ in range(steps):
        top = last_logits(model, ids + tokens).topk(2)
        tokens.append(int(top.indices[0]))
        margins.append(float(top.values[0] - top.values[1]))
    return tokens, min(margins)


def compute_gold(model: Any, prompt_ids: list[int], steps: int = STEPS) -> Gold:
    logits, (*layers, hidden) = _traced_prefill(model, prompt_ids)
    return Gold(prompt_ids, logits, layers, hidden, *greedy(model, prompt_ids, steps))


def weaknesses(model: Any, gold: Gold) -> list[str]:
    """Returns the reasons, if any, why the continuation makes a poor test."""
    eos = [
        config.eos_token_id for config in [model.generation_config, model.config.get_text_config()]
    ]
    stops = {token for ids in eos for token in (ids if isinstance(ids, list) else [ids])}
    distinct = len(set(gold.continuation))
    found = []
    if gold.margin <= MIN_MARGIN:
        found.append(f"rounding could flip a step with margin {gold.margin:.5f}")
    if distinct * STEPS < MIN_DISTINCT * len(gold.continuation):
        found.append(f"the continuation has only {distinct} distinct tokens")
    if stops & set(gold.continuation):
        found.append("the continuation contains an EOS token")
    return found


def save_gold(folder: Path, gold: Gold) -> None:
    assert gold.continuation[0] == int(gold.logits.argmax())
    logits_file = "last_logits.bin"
    write_f32(folder / logits_file, gold.logits)
    write_json(
        folder / "gold.json",
        {
            "prompt_ids": gold.prompt_ids,
            "prefill_argmax": gold.continuation[0],
            "continuation": gold.continuation,
            "last_logits_bin": logits_file,
            "last_hidden": gold.hidden.tolist(),
            "layer_hidden": [{"norm": float(state.norm())} for state in gold.layers],
        },
    )
    print(f"{folder.name}: {len(gold.prompt_ids)} prompt tokens, smallest margin {gold.margin:.4f}")


def write_gold(folder: Path, model: Any, prompt_ids: list[int]) -> None:
    assert 70 < len(prompt_ids) <= 3 * PAGE_TOKENS, len(prompt_ids)
    gold = compute_gold(model, prompt_ids)
    assert not weaknesses(model, gold), weaknesses(model, gold)
    save_gold(folder, gold)


def random_prompt(config: Any, length: int) -> list[int]:
    """Returns ids from all over the vocabulary, except those that the config gives a meaning."""
    settings = config.to_dict() | config.get_text_config().to_dict()
    special = [v for k, v in settings.items() if k.endswith(("_token_id", "_token_index"))]
    reserved = {token for ids in special for token in (ids if isinstance(ids, list) else [ids])}
    ordinary = [token for token in range(settings["vocab_size"]) if token not in reserved]
    return list(np.random.RandomState(0).choice(ordinary, length).tolist())
