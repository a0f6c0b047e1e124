"""blocks.json: Q8_0 and Q4_0 blocks as the gguf package encodes and decodes them."""

from typing import Any

import numpy as np
from gguf import GGMLQuantizationType
from gguf.quants import dequantize, quantize

from common import DATA, write_json

BLOCK = 32


def make() -> None:
    rng = np.random.RandomState(0)
    scales = [0.002, 1.0, 300.0, 0.0, 1.0, 1.0]
    blocks = np.stack([rng.normal(0.0, scale, BLOCK) for scale in scales]).astype(np.float32)
    blocks[4, 5] = -41.3
    blocks[5, 27] = 57.9
    values = blocks.ravel()

    fixture: dict[str, Any] = {"values": values.tolist()}
    for kind in [GGMLQuantizationType.Q8_0, GGMLQuantizationType.Q4_0]:
        encoded = quantize(values, kind)
        fixture[kind.name.lower()] = {
            "bytes": encoded.tolist(),
            "decoded": dequantize(encoded, kind).tolist(),
        }
    write_json(DATA / "blocks.json", fixture)
