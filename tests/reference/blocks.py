"""blocks.json: each GGUF type as the gguf package decodes it, and those that it can encode."""

from typing import Any

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType
from gguf.quants import dequantize, quantize

from common import DATA, write_json

BLOCK = 32
ENCODED = ["Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1"]
DECODED = [
    "F32",
    "F16",
    "BF16",
    *ENCODED,
    "Q2_K",
    "Q3_K",
    "Q4_K",
    "Q5_K",
    "Q6_K",
    "IQ4_NL",
    "IQ4_XS",
]


def random_blocks(rng: np.random.RandomState, kind: GGMLQuantizationType) -> dict[str, Any]:
    """Random bytes, so that every bit of a block counts."""
    length, size = GGML_QUANT_SIZES[kind]
    while True:
        encoded = rng.randint(0, 256, size * max(2, 64 // length)).astype(np.uint8)
        with np.errstate(all="ignore"):
            decoded = dequantize(encoded, kind)
        if np.isfinite(decoded).all():
            return {"id": kind.value, "bytes": encoded.tolist(), "decoded": decoded.tolist()}


def make() -> None:
    rng = np.random.RandomState(0)
    scales = [0.002, 1.0, 300.0, 0.0, 1.0, 1.0]
    blocks = np.stack([rng.normal(0.0, scale, BLOCK) for scale in scales]).astype(np.float32)
    blocks[4, 5] = -41.3
    blocks[5, 27] = 57.9
    values = blocks.ravel()
    fixture = {
        "values": values.tolist(),
        "encoding": {
            name: quantize(values, GGMLQuantizationType[name]).tolist() for name in ENCODED
        },
        "decoding": {name: random_blocks(rng, GGMLQuantizationType[name]) for name in DECODED},
        "normal": rng.normal(size=2048).round(3).tolist(),
    }
    write_json(DATA / "blocks.json", fixture)
