"""Running the build's tools."""

import shlex
import subprocess
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent


class BuildError(Exception):
    """A failure whose message says what to do."""


def run(*command: str | Path) -> str:
    """Returns the command's stdout. Its stderr goes to the user."""
    words = [str(word) for word in command]
    try:
        done = subprocess.run(words, cwd=REPOSITORY, stdout=subprocess.PIPE, encoding="utf-8")
    except FileNotFoundError:
        raise BuildError(f"{words[0]} is not installed, or not on PATH") from None
    if done.returncode != 0:
        raise BuildError(f"this failed: {shlex.join(words)[:500]}")
    return done.stdout
