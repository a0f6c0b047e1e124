"""Random parameters under which every part of a tiny model affects its output."""

import numpy as np
import torch


def randomise(model: torch.nn.Module, seed: int, query_key_gain: float) -> None:
    """Overwrites every parameter, norm weights and biases included.

    The default initialisation has zero biases, unit norm weights and nearly uniform
    attention, all of which hide bugs. Attention scores spread with the square of
    `query_key_gain`.
    """
    # NumPy guarantees that this generator's stream never changes.
    rng = np.random.RandomState(seed)
    for name, parameter in sorted(model.named_parameters()):
        if name.endswith(".bias"):
            mean, std = 0.0, 0.2
        elif "norm" in name.lower():
            mean, std = 1.0, 0.25
        elif "embed" in name:
            mean, std = 0.0, 1.0
        else:
            mean, std = 0.0, parameter.shape[1] ** -0.5
            if name.split(".")[-2] in {"q_proj", "k_proj", "query", "key"}:
                std *= query_key_gain
        with torch.no_grad():
            parameter.copy_(torch.from_numpy(rng.normal(mean, std, tuple(parameter.shape))))
