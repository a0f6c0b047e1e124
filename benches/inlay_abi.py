"""inlay through its C ABI, so that it and a peer can take turns in one process."""

import ctypes as c
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

BUILT = Path(os.environ.get("INLAY_BUILT", Path(__file__).parent.parent / "target/release"))
NAME = {"darwin": "libinlay.dylib", "win32": "inlay.dll"}.get(sys.platform, "libinlay.so")
LIBRARY = c.CDLL(str(BUILT / NAME))

# Every handle is a struct of this one field, which each ABI passes as it does the number.
Handle = c.c_uint64
NONE = Handle()


class Error(c.Structure):
    _fields_ = (("status", c.c_int32), ("message", c.c_char * 1020))


def call(function: str, *arguments: object) -> None:
    error = Error()
    if getattr(LIBRARY, function)(*arguments, c.byref(error)):
        raise RuntimeError(error.message.decode())


def make(function: str, *arguments: object) -> Handle:
    handle = Handle()
    call(function, *arguments, c.byref(handle))
    return handle


def options(**settings: float | str) -> Handle:
    made = make("il_options_create")
    for key, value in settings.items():
        if isinstance(value, int):
            call("il_options_set_int", made, key.encode(), c.c_int64(value))
        elif isinstance(value, float):
            call("il_options_set_float", made, key.encode(), c.c_double(value))
        else:
            call("il_options_set_text", made, key.encode(), value.encode(), c.c_size_t(-1))
    return made


def token_array(tokens: Sequence[int]) -> tuple[object, c.c_size_t]:
    return (c.c_int32 * len(tokens))(*tokens), c.c_size_t(len(tokens))


class Inlay:
    def __init__(
        self, path: Path, weights: str = "stored", precision: str = "fast", **device: int | str
    ) -> None:
        # With manual drive, jobs that are started one after another share their first step.
        self._runtime = make("il_runtime_create", options(drive="manual", **device))
        loading = options(weights=weights, precision=precision)
        self._model = make("il_model_load", self._runtime, bytes(path), loading)
        # il_model_info, as 32-bit words.
        info = (c.c_int32 * 128)(512)
        call("il_model_describe", self._model, info)
        self.vocab_size: int = info[2]
        self._hidden_size: int = info[3]
        self._sessions: list[Handle] = []
        self._marks: list[Handle] = []

    def close(self) -> None:
        call("il_runtime_release", self._runtime)

    def start(self, sequences: int) -> None:
        self._sessions = [make("il_session_create", self._model, NONE) for _ in range(sequences)]

    def fork(self, sequences: int) -> None:
        self._sessions = [
            make("il_session_fork", self._sessions[0], NONE) for _ in range(sequences)
        ]

    def last_logits(self) -> NDArray[np.float32]:
        """A row for each sequence."""
        logits = np.empty((len(self._sessions), self.vocab_size), np.float32)
        for session, row in zip(self._sessions, logits, strict=True):
            call("il_logits", session, *buffer(row))
        return logits

    def decode(self, tokens: Sequence[int], sequence: int) -> None:
        call("il_decode", self._sessions[sequence], *token_array(tokens), NONE)

    def step(self, tokens: Sequence[int]) -> None:
        pairs = zip(self._sessions, tokens, strict=True)
        for job in [make("il_decode_async", each, *token_array([t]), NONE) for each, t in pairs]:
            call("il_job_wait", job, -1, None)
            call("il_job_release", job)

    def sample(self, sampling: Handle) -> None:
        for session in self._sessions:
            call("il_sample", session, sampling, c.byref(c.c_int32()))

    def mark(self) -> None:
        self._marks = [make("il_kv_snapshot", session, NONE) for session in self._sessions]

    def go_back(self) -> None:
        for session, mark in zip(self._sessions, self._marks, strict=True):
            call("il_kv_restore", session, mark, NONE)

    def all_logits(self, tokens: Sequence[int]) -> NDArray[np.float32]:
        """Of a new sequence."""
        self.start(1)
        call("il_decode", self._sessions[0], *token_array(tokens), options(outputs="all"))
        logits = np.empty((len(tokens), self.vocab_size), np.float32)
        call("il_logits", self._sessions[0], *buffer(logits))
        call("il_session_release", self._sessions[0])
        return logits

    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        encoded = (c.c_char_p * len(texts))(*(text.encode() for text in texts))
        vectors, count = np.empty((len(texts), self._hidden_size), np.float32), len(texts)
        call(
            "il_embed", self._model, encoded, None, c.c_size_t(count), NONE, *buffer(vectors), None
        )
        return vectors

    def start_transcribing(self, samples: NDArray[np.float32], rate: int) -> Handle:
        audio = buffer(samples)[:2]
        return make("il_transcribe", self._model, *audio, c.c_uint32(rate), options(language="en"))

    def transcribe(self, samples: NDArray[np.float32], rate: int) -> str:
        job, length = self.start_transcribing(samples, rate), c.c_size_t()
        text = c.create_string_buffer(1 << 16)
        call("il_job_wait", job, -1, None)
        call("il_job_read_text", job, text, c.c_size_t(len(text)), c.byref(length))
        call("il_job_release", job)
        return text.raw[: length.value].decode()

    def run_frame(self, budget_us: int) -> int:
        """Returns the jobs that are left."""
        left = c.c_uint32()
        call("il_runtime_step", self._runtime, c.c_uint32(budget_us), c.byref(left))
        return left.value


def on_cpu(path: Path, threads: int, kernels: str, weights: str = "stored") -> Inlay:
    return Inlay(path, weights, backend="cpu", threads=threads, cpu_kernels=kernels)


def buffer(array: NDArray[np.float32]) -> tuple[object, ...]:
    return c.c_void_p(array.ctypes.data), c.c_size_t(array.size), c.byref(c.c_size_t())
