"""A grid's results after model selection: what every table, figure and verdict is made from."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from skewbench.core.manifest import Group, Manifest, Run, Selection, Task
from skewbench.core.records import Cost
from skewbench.core.text import settings_text
from skewbench.results.options import ReportOptions
from skewbench.results.samples import Gap, Sample, within_seeds
from skewbench.results.selection import RULES

Metric = Group | Literal["worst", "validation"]
Curve = NDArray[np.float32]


@dataclass(frozen=True)
class Result:
    """The model that a rule chose for one method, held-out domain and seed."""

    run: Run
    step: int
    accuracy: dict[Group, float]
    validation: float | None
    draws: int
    """How many draws the choice was made among."""
    split: str
    per_class: dict[str, Curve]
    """`size`, `accuracy` and the record's diagnostics, on a task with shot groups under its default rule."""


@dataclass
class Row:
    """The runs that may be pooled: one method, variant and setup on one task."""

    method: str
    variant: dict[str, JsonValue]
    overrides: dict[str, JsonValue]
    setup: str
    source: str
    """The name of the import that it comes from; empty for the grid's own runs."""
    targets: tuple[str, ...]
    """A long-tail task's only target is ""."""
    seeds: tuple[int, ...]
    draws: int
    tag: str = ""
    """Tells it from another row of the same method and variant."""
    outcomes: dict[Selection, dict[tuple[str, int], Result | Gap]] = field(default_factory=dict)
    """By rule, then by target and seed."""

    @property
    def label(self) -> str:
        return self.label_without()

    def label_without(self, *settings: str) -> str:
        variant = settings_text({key: value for key, value in self.variant.items() if key not in settings})
        return self.method + (f" ({variant})" if variant else "") + (f" [{self.tag}]" if self.tag else "")

    def comparable_with(self, other: "Row") -> bool:
        """Whether the two agree on the swept settings that both have."""
        return all(other.variant.get(key, value) == value for key, value in self.variant.items())

    def results(self, rule: Selection, target: str) -> dict[int, Result]:
        outcomes = {seed: self.outcomes[rule][target, seed] for seed in self.seeds}
        return {seed: outcome for seed, outcome in outcomes.items() if isinstance(outcome, Result)}

    def sample(self, rule: Selection, metric: Metric, target: str | None = None) -> Sample:
        """Of one target, or of all targets reduced within each seed."""
        if metric == "worst":
            return within_seeds([self.sample(rule, "all", each) for each in self.targets], min)
        if target is None:
            return within_seeds([self.sample(rule, metric, each) for each in self.targets])
        values: dict[int, float] = {}
        gaps: dict[int, Gap] = {}
        partial = set()
        for seed in self.seeds:
            outcome = self.outcomes[rule][target, seed]
            if not isinstance(outcome, Result):
                gaps[seed] = outcome
                continue
            value = outcome.validation if metric == "validation" else outcome.accuracy.get(metric)
            if value is not None:
                values[seed] = value
                if outcome.draws < self.draws:
                    partial.add(seed)
        if not values and len(gaps) < len(self.seeds):
            return Sample()  # The finished runs show that the group is empty.
        return Sample(values, gaps, frozenset(partial))


@dataclass
class TaskResults:
    task: Task
    rows: list[Row] = field(default_factory=list)
    imports: dict[str, Task] = field(default_factory=dict)
    """The imported tasks whose rows stand here, by the import's name."""
    deviations: set[str] = field(default_factory=set)
    fingerprints: set[str] = field(default_factory=set)
    editions: set[str] = field(default_factory=set)
    imbalances: set[float] = field(default_factory=set)
    """The largest class over the smallest, in each training set."""
    uneven_test: bool = False
    """A long-tail task whose test classes differ in size."""

    @property
    def targets(self) -> tuple[str, ...]:
        return self.task.targets or ("",)

    @property
    def has_shot_groups(self) -> bool:
        return not self.task.domains or self.task.imbalance is not None

    @property
    def default_rule(self) -> Selection:
        return "source-val" if self.task.domains else "last"

    @property
    def rules(self) -> list[Selection]:
        return [rule for rule in RULES if self.rows_under(rule)]

    def rows_under(self, rule: Selection) -> list[Row]:
        return [row for row in self.rows if rule in row.outcomes]


@dataclass(frozen=True)
class StageSummary:
    """What remains of a record once selection is done."""

    stage: str
    cost: Cost
    losses: Curve
    """Rows of (step, loss)."""
    provenance: dict[str, JsonValue]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Unfinished:
    run: Run
    gap: Gap
    reason: str


@dataclass
class GridResults:
    manifest: Manifest
    options: ReportOptions
    tasks: list[TaskResults]
    stages: dict[str, StageSummary]
    """The finished stages, by key."""
    unfinished: list[Unfinished]
