"""From counts of correct answers to accuracies in percent."""

from collections.abc import Sequence
from statistics import fmean

from skewbench.core.manifest import Group
from skewbench.core.records import Part, Score
from skewbench.results.options import ReportOptions

SHOT_GROUPS: tuple[Group, ...] = ("many", "medium", "few")
GROUPS: tuple[Group, ...] = (*SHOT_GROUPS, "all")


def shot_group(train_count: int, options: ReportOptions) -> Group:
    if train_count > options.many_above:
        return "many"
    return "few" if train_count < options.few_below else "medium"


def class_accuracies(part: Part, score: Score) -> list[float | None]:
    """None for a class without images in this part; no entries for an imported record."""
    counts = zip(score.correct or (), part.total or (), strict=True)
    return [100 * correct / total if total else None for correct, total in counts]


def overall_accuracy(part: Part, score: Score) -> float | None:
    """Over images in a domain, as DomainBed has it; over classes on a long-tail task. None without images."""
    if part.domain:
        return 100 * score.accuracy if part.total is None or any(part.total) else None
    present = [accuracy for accuracy in class_accuracies(part, score) if accuracy is not None]
    return fmean(present) if present else None


def group_accuracies(
    per_class: Sequence[float | None], train_counts: Sequence[int], options: ReportOptions
) -> dict[Group, float]:
    """The mean over each shot group's classes. An empty group has no entry."""
    members: dict[Group, list[float]] = {group: [] for group in SHOT_GROUPS}
    for accuracy, count in zip(per_class, train_counts, strict=True):
        if accuracy is not None:
            members[shot_group(count, options)].append(accuracy)
    return {group: fmean(accuracies) for group, accuracies in members.items() if accuracies}
