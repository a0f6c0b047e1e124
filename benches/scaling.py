"""How time and peak memory grow from a usual size of each job to ten times it.

    cargo build --release && python benches/scaling.py [JOB ...]

It runs on Linux with glibc. The models are tiny, so that the engine's own work shows. Each size
runs in fresh processes, on one thread. Time is the least processor time of the runs, and memory is
how far the resident peak rose during the job. `needs` is the ratio that the job itself calls for,
at most: attention makes that 100 where one session gets ten times the tokens.
"""

import argparse
import ctypes as c
import json
import shutil
import tempfile
import time
from collections.abc import Callable
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

from inlay_abi import NONE, Handle, Inlay, call, make, options, token_array

DATA = Path(__file__).parent.parent / "tests/data"
PROSE = " ".join((DATA / "prose.txt").read_text().split())
TO_NUL = c.c_size_t(-1)
RUNS = 3
# A rise below this is mostly the allocator's own doing, so ratios count it as this much.
MEMORY_FLOOR = 256 << 10

Work = Callable[[], object]


def text(index: int, length: int) -> str:
    start = index * 37 % (len(PROSE) - length)
    return PROSE[start : start + length]


def decoder(folder: Path) -> tuple[Handle, Handle]:
    """A runtime, and tiny-llama with a context that fits every job."""
    copy = shutil.copytree(DATA / "tiny-llama", folder / "model")
    config = json.loads((copy / "config.json").read_text()) | {"max_position_embeddings": 1 << 17}
    (copy / "config.json").write_text(json.dumps(config))
    runtime = make("il_runtime_create", options(backend="cpu", drive="manual", threads=1))
    model = make("il_model_load", runtime, bytes(copy), NONE)
    call("il_model_warm_up", model, NONE)
    return runtime, model


def tokens(count: int, seed: int = 0) -> tuple[object, c.c_size_t]:
    """Two seeds share their first 20 tokens, as sessions share a system prompt."""
    own = [seed % 400, seed // 400, *(index * 7 % 400 for index in range(count))]
    return token_array([*range(20), *own][:count])


def prompted(model: Handle, count: int) -> Handle:
    session = make("il_session_create", model, NONE)
    call("il_decode", session, *tokens(count), NONE)
    return session


def finish(job: Handle) -> None:
    call("il_job_wait", job, -1, None)
    call("il_job_release", job)


def texts_to_embed(count: int, _: Path) -> Work:
    model = Inlay(DATA / "tiny-bert", backend="cpu", threads=1)
    texts = [text(index, 60) for index in range(count)]
    model.embed(texts[:100])
    return lambda: model.embed(texts)


def sessions(count: int, folder: Path) -> Work:
    """All at once, each runs a prompt of 40 tokens and generates 16."""
    (_, model), reply = decoder(folder), options(max_tokens=16, ignore_eos=1)
    prompts = [tokens(40, seed) for seed in range(count)]
    trusting = options(trust_group="all")

    def work() -> None:
        made = [make("il_session_create", model, trusting) for _ in prompts]
        pairs = zip(made, prompts, strict=True)
        for job in [make("il_decode_async", each, *prompt, NONE) for each, prompt in pairs]:
            finish(job)
        for job in [make("il_generate", each, reply) for each in made]:
            finish(job)

    return work


def prompt_tokens(count: int, folder: Path) -> Work:
    session, prompt = make("il_session_create", decoder(folder)[1], NONE), tokens(count)
    return lambda: call("il_decode", session, *prompt, NONE)


def chat_turns(count: int, folder: Path) -> Work:
    session, reply = make("il_session_create", decoder(folder)[1], NONE), options(max_tokens=4)

    def work() -> None:
        for turn in range(count):
            finish(make("il_say", session, b"user", text(turn, 30).encode(), TO_NUL, reply))

    return work


def transcript(count: int) -> bytes:
    roles = ("user", "assistant")
    messages = [
        {"role": roles[index % 2], "content": text(index, 60)} for index in range(count + 1)
    ]
    return json.dumps(messages).encode()


def messages_to_tokenize(count: int, folder: Path) -> Work:
    (_, model), messages = decoder(folder), transcript(count)
    size_only = (None, c.c_size_t(0), c.byref(c.c_size_t()))
    return lambda: call("il_chat_tokenize", model, messages, TO_NUL, NONE, *size_only)


def messages_to_drop(count: int, folder: Path) -> Work:
    """Only the last few fit the context."""
    session = make("il_session_create", decoder(folder)[1], options(context=256))
    messages, reply = transcript(count), options(max_tokens=4, overflow="drop_turns")
    return lambda: finish(make("il_chat", session, messages, TO_NUL, reply))


def stop_strings(count: int, folder: Path) -> Work:
    session, reply = prompted(decoder(folder)[1], 32), options(max_tokens=200, ignore_eos=1)
    for index in range(count):
        call("il_options_add_text", reply, b"stop", text(index, 40).encode(), TO_NUL)
    return lambda: finish(make("il_generate", session, reply))


def snapshot_tokens(count: int, folder: Path) -> Work:
    """Takes one, saves it, loads it and restores it."""
    (runtime, model), path = decoder(folder), bytes(folder / "slot.npc")
    session, other = prompted(model, count), make("il_session_create", model, NONE)

    def work() -> None:
        call("il_snapshot_save", make("il_kv_snapshot", session, NONE), path, NONE)
        call("il_kv_restore", other, make("il_snapshot_load", runtime, path, NONE), NONE)

    return work


class Job(NamedTuple):
    prepare: Callable[[int, Path], Work]
    usual_size: int
    time_needs: int


JOBS = {
    job.prepare.__name__: job
    for job in (
        Job(texts_to_embed, 1000, 10),
        Job(sessions, 100, 10),
        Job(prompt_tokens, 1000, 100),
        Job(chat_turns, 30, 100),
        Job(messages_to_tokenize, 500, 10),
        Job(messages_to_drop, 500, 10),
        Job(stop_strings, 25, 10),
        Job(snapshot_tokens, 2000, 10),
    )
}


def status_bytes(key: str) -> int:
    return int(Path("/proc/self/status").read_text().split(f"{key}:")[1].split()[0]) << 10


def run(name: str, size: int) -> tuple[float, int]:
    """Seconds, and the rise of the peak in bytes."""
    with tempfile.TemporaryDirectory() as folder:
        work = JOBS[name].prepare(size, Path(folder))
        # Otherwise the job would reuse what the preparation has freed, and hide under its peak.
        c.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
        resident, start = status_bytes("VmRSS"), time.process_time()
        work()
        return time.process_time() - start, status_bytes("VmHWM") - resident


def measure(name: str, size: int) -> tuple[float, int]:
    with get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        seconds, peaks = zip(*(pool.apply(run, (name, size)) for _ in range(RUNS)), strict=True)
    return min(seconds), min(peaks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"of {', '.join(JOBS)}")
    names = parser.parse_args().jobs or list(JOBS)
    if unknown := [name for name in names if name not in JOBS]:
        parser.error(f"no job is named {unknown[0]}: there are {', '.join(JOBS)}")

    print("| Job | Sizes | ms | Ratio | Needs | Peak MB | Ratio |\n" + "| --- " * 7 + "|")
    for name in names:
        _, size, needs = JOBS[name]
        (seconds, peak), (more_seconds, more_peak) = measure(name, size), measure(name, 10 * size)
        peak_ratio = max(more_peak, MEMORY_FLOOR) / max(peak, MEMORY_FLOOR)
        print(
            f"| {name} | {size}, {10 * size} | {seconds * 1e3:.1f}, {more_seconds * 1e3:.1f}"
            f" | {more_seconds / seconds:.1f} | {needs}"
            f" | {peak / 1e6:.1f}, {more_peak / 1e6:.1f} | {peak_ratio:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
