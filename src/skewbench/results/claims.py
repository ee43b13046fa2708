"""Does a claim hold? Differences paired by seed, corrected for the number of claims in the grid."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal

from skewbench.core.manifest import Claim, Selection
from skewbench.results.captions import rule_name
from skewbench.results.model import GridResults, Row, TaskResults
from skewbench.results.statistics import ALPHA, TTest, holm, seeds_needed, spread, t_test

Verdict = Literal["supported", "contradicted", "inconclusive", "no verdict"]
RELATIONS = {"higher": ">", "lower": "<", "not-higher": "≤"}


@dataclass(frozen=True)
class Finding:
    claim: Claim
    results: TaskResults
    rule: Selection
    method: str
    baseline: str
    """This and `method` are the labels of the two rows."""
    differences: tuple[float, ...] = ()
    note: str = ""
    test: TTest | None = None
    adjusted_p: float | None = None
    verdict: Verdict = "no verdict"
    seeds_needed: int | None = None

    @property
    def mean(self) -> float | None:
        return fmean(self.differences) if self.differences else None

    @property
    def statement(self) -> str:
        return f"{self.method} {RELATIONS[self.claim.expect]} {self.baseline}"

    @property
    def measure(self) -> str:
        rule = "" if self.rule == self.results.default_rule else rule_name(self.rule)
        return ", ".join(filter(None, [self.results.task.label, self.claim.metric, rule]))


def judge(grid: GridResults) -> list[Finding]:
    findings = [
        finding
        for claim in grid.manifest.claims
        for results in grid.tasks
        if claim.task in (None, results.task.label)
        for finding in _comparisons(claim, results)
    ]
    # A claim that cannot be tested yet still counts, or finishing it could take back another's verdict.
    adjusted = holm([finding.test.p if finding.test else 1.0 for finding in findings])
    return [_decided(finding, p, len(findings)) for finding, p in zip(findings, adjusted, strict=True)]


def _comparisons(claim: Claim, results: TaskResults) -> Iterator[Finding]:
    """One for each pair of the two methods' rows that agree on the swept settings that both have."""
    rule = claim.selection or results.default_rule
    methods, baselines = (
        [row for row in results.rows_under(rule) if row.method == name]
        for name in (claim.method, claim.baseline)
    )
    pairs = [
        (row, baseline)
        for row in methods
        for baseline in baselines
        if row.comparable_with(baseline) and set(row.seeds) & set(baseline.seeds)
    ]
    if not pairs:
        note = "no seed in common" if methods and baselines else "not run"
        yield Finding(claim, results, rule, claim.method, claim.baseline, note=note)
    for row, baseline in pairs:
        yield _paired(Finding(claim, results, rule, row.label, baseline.label), row, baseline)


def _paired(finding: Finding, row: Row, baseline: Row) -> Finding:
    ours, theirs = (each.sample(finding.rule, finding.claim.metric) for each in (row, baseline))
    if not any((ours.values, ours.gaps)) or not any((theirs.values, theirs.gaps)):
        return replace(finding, note="empty group")

    def splits(each: Row, seed: int) -> list[str]:
        return [each.results(finding.rule, target)[seed].split for target in each.targets]

    complete = sorted((ours.values.keys() & theirs.values.keys()) - ours.partial - theirs.partial)
    seeds = [seed for seed in complete if splits(row, seed) == splits(baseline, seed)]
    differences = tuple(ours.values[seed] - theirs.values[seed] for seed in seeds)
    left_out = {
        "unfinished": len(set(row.seeds) & set(baseline.seeds)) - len(complete),
        "on different splits": len(complete) - len(seeds),
    }
    notes = [f"{count} {'seeds' if count > 1 else 'seed'} {why}" for why, count in left_out.items() if count]
    test = t_test(differences)
    if len(differences) == 1:
        notes.insert(0, "one seed")
    elif differences and not test:
        notes.insert(0, "the same difference at every seed")
    return replace(finding, differences=differences, test=test, note=", ".join(notes))


def _decided(finding: Finding, adjusted_p: float, family: int) -> Finding:
    mean, deviation = finding.mean, spread(finding.differences)
    if mean is None or deviation is None:
        return finding
    if finding.test is None:
        return replace(finding, verdict="inconclusive")
    if adjusted_p < ALPHA:
        agrees = (mean > 0) == (finding.claim.expect == "higher")
        return replace(finding, adjusted_p=adjusted_p, verdict="supported" if agrees else "contradicted")
    # Holm's strictest level, which holds whatever becomes of the other claims.
    needed = seeds_needed(mean, deviation, ALPHA / family)
    return replace(finding, adjusted_p=adjusted_p, verdict="inconclusive", seeds_needed=needed)
