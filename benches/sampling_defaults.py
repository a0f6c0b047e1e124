"""How many plain questions a model gets right under each way of sampling.

python benches/sampling_defaults.py MODEL
"""

import sys

from inlay_abi import NONE, call, make, options
from long_play import finish, say

SEEDS = 8
CAPITALS = {
    "France": "Paris",
    "Japan": "Tokyo",
    "Italy": "Rome",
    "Egypt": "Cairo",
    "Canada": "Ottawa",
    "Spain": "Madrid",
    "Russia": "Moscow",
    "Germany": "Berlin",
}
ANSWERS = {f"What is the capital of {land}?": city for land, city in CAPITALS.items()} | {
    "Who wrote Hamlet?": "Shakespeare",
    "Who painted the Mona Lisa?": "Leonardo",
    "Which is the largest planet?": "Jupiter",
    "Which planet is called the red planet?": "Mars",
    "What is the chemical symbol of gold?": "Au",
    "Which is the largest ocean?": "Pacific",
    "What is the highest mountain on Earth?": "Everest",
    "Who was the first president of the United States?": "Washington",
    "What language is spoken in Brazil?": "Portuguese",
    "What do bees make?": "honey",
    "Who proposed the theory of relativity?": "Einstein",
    "In which year did World War II end?": "1945",
}
SETTINGS: dict[str, dict[str, float]] = {
    "greedy": {"temperature": 0},
    "seed alone": {},
    "llama.cpp's keys": {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05},
    "transformers' keys": {"top_k": 50},
    "unfiltered": {"temperature": 1},
}


def main(path: str) -> None:
    runtime = make("il_runtime_create", options(backend="cpu"))
    model = make("il_model_load", runtime, path.encode(), NONE)
    for name, keys in SETTINGS.items():
        texts, right = [], 0
        for number, (question, answer) in enumerate(ANSWERS.items()):
            sessions = [make("il_session_create", model, NONE) for _ in range(SEEDS)]
            jobs = []
            for seed, session in enumerate(sessions, 100 * SEEDS * number):
                settings = options(max_tokens=24, seed=seed, **keys)
                jobs.append(say(session, "user", question, settings))
            replies = [finish(job)["text"] for job in jobs]
            right += sum(answer in reply for reply in replies)
            texts += replies
            for session in sessions:
                call("il_session_release", session)
        print(f"{name:20} {right} of {len(texts)} right, {len(set(texts))} differ", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
