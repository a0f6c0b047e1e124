"""The tests of `il bench`, run by llama.cpp on the CPU through llama-cpp-python.

Like llama-bench, it uses random tokens, no sampling, the default batch sizes and an F16 KV cache.
"""

from __future__ import annotations

import os
import random
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import llama_cpp as ll
import numpy as np
from numpy.typing import NDArray

BATCH = 2048
GGML_LOG_LEVEL_ERROR = 4


@ll.llama_log_callback
def _log_errors(level: int, text: bytes, _user_data: object) -> None:
    if level == GGML_LOG_LEVEL_ERROR:
        sys.stderr.write(text.decode(errors="replace"))


def start_llama() -> None:
    """Initialise llama.cpp, with only its errors logged."""
    ll.llama_log_set(_log_errors, None)
    ll.llama_backend_init()


class LlamaCpu:
    """A model and its KV cache. `context` is the room, in tokens, of each of the `sequences`."""

    def __init__(
        self, path: str | Path, threads: int, context: int, flash: bool = False, sequences: int = 1
    ) -> None:
        start_llama()
        model_params = ll.llama_model_default_params()
        model_params.n_gpu_layers = 0
        self._model = ll.llama_model_load_from_file(os.fsencode(path), model_params)
        if not self._model:
            raise RuntimeError(f"llama.cpp cannot load {path}")
        params = ll.llama_context_default_params()
        params.n_ctx, params.n_seq_max, params.n_batch = context * sequences, sequences, BATCH
        params.n_threads = params.n_threads_batch = threads
        params.flash_attn_type = int(flash)
        params.swa_full = False
        self._ctx = ll.llama_init_from_model(self._model, params)
        if not self._ctx:
            ll.llama_model_free(self._model)
            raise RuntimeError(f"llama.cpp cannot make a context for {path}")
        self._batch = ll.llama_batch_init(BATCH, 0, 1)
        self.vocab_size: int = ll.llama_vocab_n_tokens(ll.llama_model_get_vocab(self._model))
        self.lengths = [0] * sequences

    def close(self) -> None:
        if self._ctx:
            ll.llama_batch_free(self._batch)
            ll.llama_free(self._ctx)
            ll.llama_model_free(self._model)
            self._ctx = None

    def reset(self, keep: int = 0) -> None:
        """Forget all but each sequence's first `keep` tokens."""
        memory = ll.llama_get_memory(self._ctx)
        for seq, length in enumerate(self.lengths):
            if not ll.llama_memory_seq_rm(memory, seq, keep, -1):
                raise RuntimeError("this model's state cannot be rewound")
            self.lengths[seq] = min(length, keep)

    def decode(self, tokens: Sequence[int], seq: int = 0) -> NDArray[np.float32]:
        """Append tokens to one sequence. The last one's logits are valid until the next call."""
        rows = [(token, seq, i == len(tokens) - 1) for i, token in enumerate(tokens)]
        for start in range(0, len(rows), BATCH):
            self._run(rows[start : start + BATCH])
        return self._logits(1)[0]

    def step(self, tokens: Sequence[int]) -> NDArray[np.float32]:
        """Append tokens[i] to sequence i, in one batch. Returns a row of logits for each."""
        self._run([(token, seq, True) for seq, token in enumerate(tokens)])
        return self._logits(len(tokens))

    def _run(self, rows: list[tuple[int, int, bool]]) -> None:
        batch = self._batch
        batch.n_tokens = len(rows)
        for i, (token, seq, output) in enumerate(rows):
            batch.token[i], batch.pos[i], batch.logits[i] = token, self.lengths[seq], output
            batch.n_seq_id[i], batch.seq_id[i][0] = 1, seq
            self.lengths[seq] += 1
        if status := ll.llama_decode(self._ctx, batch):
            raise RuntimeError(f"llama_decode returned {status} (1 means the context is full)")

    def _logits(self, rows: int) -> NDArray[np.float32]:
        return np.ctypeslib.as_array(ll.llama_get_logits(self._ctx), (rows, self.vocab_size))


class Test(NamedTuple):
    """Per sequence: `depth` untimed tokens, then a timed `prefill`, then timed `steps`."""

    depth: int = 0
    prefill: int = 0
    steps: int = 0
    sequences: int = 1


TESTS = {
    "prefill_512": Test(prefill=512),
    "decode_128": Test(steps=128),
    "decode_at_2048": Test(depth=2048, steps=64),
    "decode_16_sequences": Test(depth=32, steps=32, sequences=16),
}


def samples(path: str | Path, test: Test, threads: int, flash: bool) -> Iterator[float]:
    """Warm up, then run the test at each next() and yield its tokens per second."""
    timed = test.prefill + test.steps
    with closing(LlamaCpu(path, threads, test.depth + timed, flash, test.sequences)) as model:
        rng = random.Random(0)

        def tokens(count: int) -> list[int]:
            return rng.choices(range(model.vocab_size), k=count)

        def prefill(count: int) -> None:
            for seq in range(test.sequences if count else 0):
                model.decode(tokens(count), seq)

        prefill(test.depth)
        prefill(test.prefill or 1)
        while True:
            model.reset(keep=test.depth)
            start = time.perf_counter()
            prefill(test.prefill)
            for _ in range(test.steps):
                model.step(tokens(test.sequences))
            yield timed * test.sequences / (time.perf_counter() - start)
