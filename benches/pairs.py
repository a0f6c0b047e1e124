"""Measuring inlay and a peer in turn, since a shared machine's speed drifts."""

from collections.abc import Callable, Sequence
from statistics import median

Runner = Callable[[], float]


def heading(peer: str) -> str:
    return f"| Model | Test | inlay | {peer} | Ratio | Lowest and highest |\n" + "| --- " * 6 + "|"


def best(settings: Sequence[Runner], less_is_better: bool = False, tries: int = 2) -> Runner:
    """The peer's setting with the best of any of its tries, which are taken in turn."""
    sign = -1 if less_is_better else 1
    scores = [
        (sign * runner(), index) for _ in range(tries) for index, runner in enumerate(settings)
    ]
    return settings[max(scores)[1]]


def compare(model: str, test: str, ours: Runner, theirs: Runner, rounds: int) -> str:
    """A row of the table. The ratio is the median of the pairs' own."""
    pairs = [(ours(), theirs()) for _ in range(rounds)]
    ratios = [our / their for our, their in pairs]
    medians = [f"{median(figures):.0f}" for figures in zip(*pairs, strict=True)]
    cells = [
        model,
        test,
        *medians,
        f"{median(ratios):.2f}",
        f"{min(ratios):.2f}, {max(ratios):.2f}",
    ]
    return f"| {' | '.join(cells)} |"
