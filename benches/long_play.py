"""What a long chat costs: the tokens that a turn runs once the context is full, and il_say's time.

    python benches/long_play.py MODEL [TEMPLATE...]

MODEL is a folder or a GGUF file with a context of 8,192 or more. Each TEMPLATE is a Jinja file to
measure in place of the model's own.
"""

import ctypes as c
import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from inlay_abi import NONE, Handle, call, make, options

TO_NUL = c.c_size_t(-1)
PERSONA = "You keep an inn by the northern road. Answer each guest in one or two short sentences."
PLACES = ("mill", "ford", "tower", "market", "marsh", "abbey", "mine")
QUESTIONS = (
    "What news is there from the {}?",
    "How far is it to the {}, and is the road safe?",
    "I lost {count} coins near the {}. Who could have them?",
    "Do you know anyone who works at the {}?",
    "Would you go to the {} after dark?",
)


def line(turn: int) -> str:
    return QUESTIONS[turn % len(QUESTIONS)].format(PLACES[turn % len(PLACES)], count=turn)


def say(session: Handle, role: str, text: str, settings: Handle = NONE) -> Handle:
    return make("il_say", session, role.encode(), text.encode(), TO_NUL, settings)


def finish(job: Handle) -> Any:
    result, size = c.create_string_buffer(1 << 16), c.c_size_t()
    call("il_job_wait", job, -1, None)
    call("il_job_result", job, result, c.c_size_t(len(result)), c.byref(size))
    call("il_job_release", job)
    return json.loads(result.value)


def character(model: Handle, context: int) -> Handle:
    settings = options(context=context, overflow="drop_turns", max_tokens=40, temperature=0)
    session = make("il_session_create", model, settings)
    call("il_job_release", say(session, "system", PERSONA, options(reply=0)))
    return session


def tokens_a_turn(model: Handle) -> str:
    session = character(model, 2048)
    results = [finish(say(session, "user", line(turn))) for turn in range(300)]
    run = [result["prompt_tokens"] - result["reused_tokens"] for result in results]
    full = next(turn for turn, result in enumerate(results) if result["dropped_messages"])
    before, after = np.mean(run[1:full]), np.mean(run[full:])
    return f"{before:.1f} prompt tokens a turn, and {after:.1f} once full: {after / before:.2f}x"


def call_times(model: Handle) -> str:
    """The jobs are released unrun, and the host gives the replies: the call's work is the same."""
    session, silent, times = character(model, 8192), options(reply=0), []
    for turn in range(1000):
        start = time.perf_counter()
        job = say(session, "user", line(turn))
        times.append(1e3 * (time.perf_counter() - start))
        call("il_job_release", job)
        reply = f"I hear that the {PLACES[turn % len(PLACES)]} has been quiet for {turn} days."
        call("il_job_release", say(session, "assistant", reply, silent))
    median, high, longest = np.percentile(times, [50, 99, 100])
    return f"il_say: median {median:.2f} ms, 99th percentile {high:.2f}, longest {longest:.2f}"


def main(path: str, *templates: str) -> None:
    runtime = make("il_runtime_create", options(backend="cpu", drive="manual"))
    for template in templates or [""]:
        own = {"chat_template": Path(template).read_text("utf-8")} if template else {}
        model = make("il_model_load", runtime, path.encode(), options(weights="q8_0", **own))
        print(Path(template).name or path, call_times(model), tokens_a_turn(model), sep="\n  ")


if __name__ == "__main__":
    main(*sys.argv[1:])
