"""Statistics over seeds, as pure functions. Sums are exact, so the order of the seeds changes no digit."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import fmean

from scipy.special import stdtr, stdtrit

from skewbench.results.options import Spread

ALPHA = 0.05
POWER = 0.8
MOST_SEEDS = 1000
ROUNDING_NOISE = 1e-9


def spread(values: Collection[float], kind: Spread = "std") -> float | None:
    """None for fewer than two values, which say nothing about it."""
    n = len(values)
    if n < 2:
        return None
    mean = fmean(values)
    squares = math.fsum((value - mean) ** 2 for value in values)
    return math.sqrt(squares / {"std": n - 1, "sem": (n - 1) * n, "domainbed": n * n}[kind])


@dataclass(frozen=True)
class TTest:
    low: float
    high: float
    p: float


def t_test(differences: Collection[float]) -> TTest | None:
    """The 95% Student-t interval of the mean, and the two-sided p-value against a mean of zero.

    None if the differences do not vary. Accuracies are counts, so a few seeds can agree by chance,
    and an interval of no width would pass that off as certainty.
    """
    error = spread(differences, "sem")
    if error is None or error < ROUNDING_NOISE:
        return None
    mean, freedom = fmean(differences), len(differences) - 1
    reach = float(stdtrit(freedom, 1 - ALPHA / 2)) * error
    return TTest(mean - reach, mean + reach, 2 * float(stdtr(freedom, -abs(mean) / error)))


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down adjusted p-values, in the order given."""
    adjusted = [1.0] * len(p_values)
    floor = 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        floor = max(floor, (len(p_values) - rank) * p_values[index])
        adjusted[index] = min(1.0, floor)
    return adjusted


def seeds_needed(mean: float, deviation: float, alpha: float) -> int | None:
    """The fewest seeds at which a two-sided t-test at `alpha` finds this effect four times in five.

    None if that is more than `MOST_SEEDS`.
    """
    for n in range(2, MOST_SEEDS + 1):
        if abs(mean) * math.sqrt(n) >= deviation * (stdtrit(n - 1, 1 - alpha / 2) + stdtrit(n - 1, POWER)):
            return n
    return None
