"""Measuring inlay and a peer in turn, since a shared machine's speed drifts."""

from collections.abc import Callable, Sequence
from statistics import median

Runner = Callable[[], float]


def heading(peer: str) -> str:
    return f"| Model | Test | inlay | {peer} | Ratio | Lowest and highest |\n" + "| --- " * 6 + "|"


def fastest(settings: Sequence[Runner]) -> Runner:
    """The peer's setting with the highest rate. Those that come close get two more tries."""
    rates = {runner: [runner()] for runner in settings}
    best = max(first for (first,) in rates.values())
    close = [runner for runner in settings if rates[runner][0] > 0.85 * best]
    for runner in 2 * close if len(close) > 1 else []:
        rates[runner].append(runner())
    return max(close, key=lambda runner: median(rates[runner]))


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
