"""llama.cpp on the CPU, through llama-cpp-python, with its default batch sizes and an F16 cache."""

import ctypes
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import llama_cpp as ll
import numpy as np
from numpy.typing import NDArray

from workloads import Test

BATCH = 2048
GGML_LOG_LEVEL_ERROR = 4


@ll.llama_log_callback
def _log_errors(level: int, text: bytes, _user_data: object) -> None:
    if level == GGML_LOG_LEVEL_ERROR:
        sys.stderr.write(text.decode(errors="replace"))


ll.llama_log_set(_log_errors, None)
ll.llama_backend_init()


class LlamaCpu:
    """A model, with room for one test."""

    def __init__(
        self, path: Path, threads: int, test: Test, flash: bool, one_cache: bool = False
    ) -> None:
        model_params = ll.llama_model_default_params()
        model_params.n_gpu_layers = 0
        self._model = ll.llama_model_load_from_file(os.fsencode(path), model_params)
        if not self._model:
            raise RuntimeError(f"llama.cpp cannot load {path}")
        params = ll.llama_context_default_params()
        params.n_ctx, params.n_seq_max = test.context * test.sequences, test.sequences
        params.n_threads = params.n_threads_batch = threads
        params.n_batch, params.flash_attn_type, params.swa_full = BATCH, int(flash), False
        params.kv_unified = one_cache
        self._ctx = ll.llama_init_from_model(self._model, params)
        if not self._ctx:
            ll.llama_model_free(self._model)
            raise RuntimeError(f"llama.cpp cannot make a context for {path}")
        self._batch = ll.llama_batch_init(BATCH, 0, 1)
        self._vocab = ll.llama_model_get_vocab(self._model)
        self.vocab_size: int = ll.llama_vocab_n_tokens(self._vocab)
        self._lengths = [0] * test.sequences
        self.mark()

    def close(self) -> None:
        ll.llama_batch_free(self._batch)
        ll.llama_free(self._ctx)
        ll.llama_model_free(self._model)

    def mark(self) -> None:
        # A copy, because recurrent state can't be cut back.
        self._state = (ctypes.c_uint8 * ll.llama_state_get_size(self._ctx))()
        ll.llama_state_get_data(self._ctx, self._state, len(self._state))
        self._marked_lengths = list(self._lengths)

    def go_back(self) -> None:
        ll.llama_memory_clear(ll.llama_get_memory(self._ctx), False)
        if not ll.llama_state_set_data(self._ctx, self._state, len(self._state)):
            raise RuntimeError("llama.cpp cannot restore its state")
        self._lengths = list(self._marked_lengths)

    def decode(self, tokens: Sequence[int], sequence: int) -> None:
        rows = [(token, sequence, i == len(tokens) - 1) for i, token in enumerate(tokens)]
        for first in range(0, len(rows), BATCH):
            self._run(rows[first : first + BATCH])

    def step(self, tokens: Sequence[int]) -> None:
        self._run([(token, sequence, True) for sequence, token in enumerate(tokens)])

    def tokenize(self, text: str) -> list[int]:
        data = text.encode()
        tokens = (ll.llama_token * len(data))()
        count = ll.llama_tokenize(self._vocab, data, len(data), tokens, len(data), False, False)
        return list(tokens[:count])

    def all_logits(self, tokens: Sequence[int]) -> NDArray[np.float32]:
        """From the mark on."""
        self.go_back()
        self._run([(token, 0, True) for token in tokens])
        shape = (len(tokens), self.vocab_size)
        return np.array(np.ctypeslib.as_array(ll.llama_get_logits(self._ctx), shape))

    def _run(self, rows: list[tuple[int, int, bool]]) -> None:
        batch = self._batch
        batch.n_tokens = len(rows)
        for i, (token, sequence, output) in enumerate(rows):
            batch.token[i], batch.pos[i], batch.logits[i] = token, self._lengths[sequence], output
            batch.n_seq_id[i], batch.seq_id[i][0] = 1, sequence
            self._lengths[sequence] += 1
        if status := ll.llama_decode(self._ctx, batch):
            raise RuntimeError(f"llama_decode returned {status} (1 means the context is full)")
