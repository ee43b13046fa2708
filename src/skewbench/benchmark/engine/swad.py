"""SWAD (Cha et al., NeurIPS 2021): the mean of the weights over the valley of the validation loss."""

from collections import Counter
from collections.abc import Callable, Sequence
from statistics import fmean

from torch import Tensor

CONVERGENCE, TOLERANCE, RATIO = 3, 6, 0.3
Weights = dict[str, Tensor]


def valley(losses: Sequence[float]) -> tuple[int, list[int]]:
    """The segment whose buffers to use, and those to average: with repeats, as in the authors' code."""
    count = len(losses)
    starts = (c for c in range(count - CONVERGENCE + 1) if losses[c] <= min(losses[c : c + CONVERGENCE]))
    if (start := next(starts, None)) is None:
        return count - 1, [count - 1]
    known = start + CONVERGENCE - 1
    threshold = (1 + RATIO) * fmean(losses[start : known + 1])

    oldest = max(0, known - TOLERANCE + 1)
    window = range(oldest, min(oldest + CONVERGENCE, known) + 1)
    first_below = max((index + 1 for index in window if losses[index] > threshold), default=oldest)
    segments = [index for index in window if index > first_below]
    for checkpoint in range(known + 1, count):
        if (oldest := max(0, checkpoint - TOLERANCE + 1)) >= start:
            if min(losses[oldest : checkpoint + 1]) > threshold:
                return start, segments or [start]
            segments.append(oldest)
    segments += [
        index for index in range(max(0, count - TOLERANCE) + 1, count) if min(losses[index:]) <= threshold
    ]
    return start, segments or [start]


def average(segments: Sequence[int], load: Callable[[int], Weights]) -> Weights:
    """Loads one segment at a time."""
    mean: Weights = {}
    for segment, repeats in Counter(segments).items():
        for name, value in load(segment).items():
            mean[name] = mean.get(name, 0) + value * (repeats / len(segments))
    return mean
