"""The sentences that say how a table's numbers came about."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from skewbench.core.manifest import Selection, Task
from skewbench.core.text import settings_text
from skewbench.results.model import TaskResults
from skewbench.results.options import ReportOptions, Spread
from skewbench.results.samples import Sample

SPREADS: dict[Spread, str] = {
    "std": "sample standard deviation",
    "sem": "standard error",
    "domainbed": "population deviation over √n (DomainBed's form)",
}


def sentences(*parts: str) -> str:
    return " ".join(filter(None, parts))


def rule_name(rule: Selection) -> str:
    return "oracle (uses target data)" if rule == "oracle" else rule


def statistic(samples: Iterable[Sample], options: ReportOptions) -> str:
    samples = list(samples)
    counts = sorted({len(sample.values) for sample in samples if sample.values})
    if not counts:
        return "No result yet (n = 0)."
    n = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else str(counts[0])
    return sentences(
        "Accuracy (%) of n = 1 seed, hence no ±."
        if counts == [1]
        else f"Accuracy (%), mean ± {SPREADS[options.spread]} over n = {n} seeds.",
        "A partial search chose among only some of its draws."
        if any(each.partial for each in samples)
        else "",
    )


def shot_thresholds(options: ReportOptions) -> str:
    return f"Many: over {options.many_above} training images; few: under {options.few_below}."


def protocol(tasks: Sequence[TaskResults], rules: Sequence[Selection] | None) -> str:
    """Recipe, selection and every caveat. `rules` has one for each task; None if the table names them."""
    chosen: list[Selection | None] = [*rules] if rules else [None] * len(tasks)
    labels: dict[str, dict[str, None]] = defaultdict(dict)
    for results, rule in zip(tasks, chosen, strict=True):
        for sentence in _facts(results, rule):
            labels[sentence][results.task.label] = None
    everywhere = len({results.task.label for results in tasks})
    by_scope: dict[str, list[str]] = defaultdict(list)
    for sentence, where in labels.items():
        by_scope["" if len(where) == everywhere else f"On {', '.join(where)}:"].append(sentence)
    return sentences(*(sentences(scope, *by_scope[scope]) for scope in sorted(by_scope, key=lambda s: not s)))


def _facts(results: TaskResults, rule: Selection | None) -> Iterable[str]:
    task = results.task
    draws = sorted({row.draws for row in results.rows if row.source not in results.imports})
    search = (
        f", best of {'up to ' if len(draws) > 1 else ''}{draws[-1]} draws" if draws and draws[-1] > 1 else ""
    )
    yield f"Recipe {_recipe(task)}" + (f"; selection {rule_name(rule)}" if rule else "") + f"{search}."
    if len(draws) > 1 and draws[0] == 1:
        fixed = (row.method for row in results.rows if row.draws == 1 and row.source not in results.imports)
        yield f"Not searched: {', '.join(dict.fromkeys(fixed))}."
    methods: dict[str, dict[str, None]] = defaultdict(dict)
    for row in results.rows:
        if row.overrides:
            methods[settings_text(row.overrides)][row.method] = None
    for settings, names in methods.items():
        yield f"With {settings} for {', '.join(names)}."
    for name, theirs in results.imports.items():
        most = max(row.draws for row in results.rows if row.source == name)
        yield f"Rows from {name} follow {_recipe(theirs)} with {most} {'draws' if most > 1 else 'draw'}."
    if any("setup " in row.tag for row in results.rows):
        yield "Rows with a setup tag differ in data, recipe or revision and are not pooled."
    if len(results.fingerprints) > 1:
        yield "The rows were trained on different copies of the data."
    for deviation in sorted(results.deviations):
        yield f"Non-standard copy of the data: {deviation.rstrip('.')}."
    for edition in sorted(results.editions):
        yield f"Edition of the data: {edition}."
    # Counts are rounded down and a class cannot grow, so the ratio can miss what the task asked for.
    if task.imbalance and (
        ratios := [r for r in results.imbalances if not 2 / 3 < r / task.imbalance < 3 / 2]
    ):
        yield f"The largest class is in fact up to {max(ratios):.0f} times the smallest."
    if results.uneven_test:
        yield "The test classes differ in size; accuracy is the mean over classes."
    if 0 < len(task.targets) < len(task.domains):
        yield f"Held out: only {', '.join(task.targets)}."
    if task.toy:
        yield "Toy data: no evidence about the papers."


def _recipe(task: Task) -> str:
    overrides = {key: value for key, value in task.overrides.items() if key != "network.backbone"}
    split = f"split seed {task.split_seed}" if task.split_seed else ""
    details = ", ".join(filter(None, [task.backbone, settings_text(overrides), split]))
    return f"{task.recipe} ({details})" if details else task.recipe
