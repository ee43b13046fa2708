"""The long form of a grid's results: the rows of `runs.csv`."""

from collections.abc import Iterator

from skewbench.core.text import settings_text
from skewbench.results.accuracy import GROUPS
from skewbench.results.model import GridResults

COLUMNS = (
    *("dataset", "task", "target", "method", "variant", "seed", "selection", "group", "accuracy"),
    *("validation", "step", "draw", "drawn", "complete", "recipe", "imbalance", "source", "setup", "key"),
    *("split_seed", "edition", "deviation"),
)


def run_rows(grid: GridResults) -> Iterator[tuple[str | float | None, ...]]:
    for results in grid.tasks:
        task = results.task
        for row in results.rows:
            recipe = results.imports.get(row.source, task).recipe
            origin = (recipe, task.imbalance, row.source, row.setup)
            copy = "; ".join(sorted(results.editions)), "; ".join(sorted(results.deviations))
            data: tuple[int | None, str, str] = (None, "", "") if row.source else (task.split_seed, *copy)
            for rule in (rule for rule in results.rules if rule in row.outcomes):
                for target in row.targets:
                    for seed, result in row.results(rule, target).items():
                        run = result.run
                        who = (task.dataset, task.label, target, row.method, run.variant_label, seed, rule)
                        choice = (result.validation, result.step, run.draw, settings_text(run.drawn))
                        rest = (*choice, result.draws == row.draws, *origin, run.key, *data)
                        for group in (group for group in GROUPS if group in result.accuracy):
                            yield (*who, group, result.accuracy[group], *rest)
