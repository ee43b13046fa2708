"""Expands a grid into runs, and the runs into the distinct stages that train them."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

from pydantic import JsonValue

from skewbench.benchmark.claims import resolve_claims
from skewbench.benchmark.grid import Grid, GridTask, read_grid
from skewbench.benchmark.keys import Setup, stage_name
from skewbench.benchmark.overrides import RECIPE_KEYS, Reach, check_keys
from skewbench.benchmark.recipes import Recipe, find_recipe
from skewbench.benchmark.tasks import Layers, OpenTask, open_tasks
from skewbench.core.errors import InputError, unknown
from skewbench.core.files import Folders, find_toml
from skewbench.core.jobs import StageJob
from skewbench.core.manifest import Manifest, Run
from skewbench.core.settings import digest, validated
from skewbench.datasets import DATASETS
from skewbench.methods.base import Train
from skewbench.methods.registry import NamedMethod, find_method

MAX_RUNS = 100_000
Values = dict[str, JsonValue]


@dataclass(frozen=True)
class Request:
    """A grid, and what the command line changes about it."""

    grid: str | Path
    folders: Folders
    methods: Sequence[str] | None = None
    seeds: Sequence[int] | None = None
    overrides: Mapping[str, JsonValue] = field(default_factory=dict)
    bfloat16: bool = False
    """What `precision = "auto"` comes to: whether the stages will train on a GPU that has it."""
    download: bool = False
    command: str = ""


@dataclass(frozen=True)
class Plan:
    manifest: Manifest
    jobs: dict[str, StageJob]
    """By key, parents before children."""
    source_files: tuple[Path, ...]
    tasks: tuple[OpenTask, ...]


def make_plan(request: Request) -> Plan:
    path = find_toml(request.grid, "benchmark", "grid")
    written = read_grid(path)
    narrowed = {
        key: list(value) for key in ("methods", "seeds") if (value := getattr(request, key)) is not None
    }
    grid = validated(Grid, written.model_dump(mode="json") | narrowed, "the command line")
    overrides = {key.strip().lower(): value for key, value in request.overrides.items()}
    listed = [find_method(reference, path.parent) for reference in written.methods]
    methods = _chosen(grid.methods, listed) if request.methods else listed
    _refuse_twins("method", [method.name for method in methods], "")
    everyone = [*listed, *methods]
    task_keys = [key for task in grid.task for key in task.set]
    check_keys([*grid.set, *task_keys, *grid.sweep, *grid.search, *overrides], everyone)

    def layers(task: GridTask) -> Layers:
        return grid.set, task.set, overrides

    # All that can be refused without the data is, since opening it may start a download.
    for task in grid.task:
        if task.dataset not in DATASETS:
            raise unknown("dataset", task.dataset, DATASETS)
    axes = [[_Axes(grid, method, layers(task)) for method in methods] for task in grid.task]
    _refuse_idle_axes(grid, [_Axes(grid, method, layers(grid.task[0])) for method in everyone], overrides)
    runs_each = [len(grid.seeds) * sum(one.count for one in task_axes) for task_axes in axes]
    _refuse_too_many(
        sum(runs * len(task.imbalance or [0]) for runs, task in zip(runs_each, grid.task, strict=True))
    )
    for task, task_axes in zip(grid.task, axes, strict=True):
        for one in task_axes:
            one.setup(find_recipe(task.recipe, task.dataset), request.bfloat16, {})

    opened = [
        (index, one)
        for index, task in enumerate(grid.task)
        for one in open_tasks(task, layers(task), path.parent, request.folders, request.download)
    ]
    tasks = tuple(task for _, task in opened)
    _refuse_twins("task", [task.summary.label for task in tasks], "; give each a `label`")
    _refuse_too_many(sum(runs_each[index] * len(task.held_outs) for index, task in opened))
    jobs: dict[str, StageJob] = {}
    runs = [run for index, task in opened for run in _expand(task, axes[index], grid, request.bfloat16, jobs)]
    summaries = tuple(task.summary for task in tasks)
    definition = written.model_dump(mode="json", exclude={"description", "claim"})
    manifest = Manifest(
        name=path.stem,
        description=grid.description,
        definition=digest([definition, overrides, [task.source.fingerprint for task in tasks]]),
        commands=(request.command,) if request.command else (),
        tasks=summaries,
        runs=tuple(runs),
        claims=resolve_claims(grid.claim, summaries, [method.name for method in everyone]),
    )
    return Plan(manifest, jobs, tuple(file for method in methods for file in method.sources), tasks)


class _Axes:
    """The part of a grid's sweep and search that reaches one method."""

    def __init__(self, grid: Grid, method: NamedMethod, layers: Layers) -> None:
        self.reach, self.layers = Reach(method), layers
        fixed = {key: value for layer in layers for key, value in layer.items()}
        # A setting without a default may get its only values from the sweep.
        targets = self.reach.targets({key: values[0] for key, values in grid.sweep.items()} | fixed)
        # The command line pins a setting: its axis is dropped.
        targets = {
            key: target.replace(".epochs", ".steps") for key, target in targets.items()
        }  # One setting.
        pinned = {targets[key] for key in layers[-1] if key in targets}
        free = {key for key, target in targets.items() if target not in pinned}
        self.sweep = {key: values for key, values in grid.sweep.items() if key in free}
        self.search = {key: values for key, values in grid.search.items() if key in free}
        varied = Counter(targets[key] for key in (*self.sweep, *self.search))
        if twice := [setting for setting, count in varied.items() if count > 1]:
            raise InputError(f"{method.name}'s {twice[0].removeprefix('method.')} is swept or searched twice")
        self.overrides = {
            key: value for key, value in fixed.items() if key in targets and key not in RECIPE_KEYS
        }
        self.draws = grid.draws if self.search else 1
        self.count = self.draws * math.prod(map(len, self.sweep.values()))

    def variants(self) -> Iterator[Values]:
        return (dict(zip(self.sweep, values, strict=True)) for values in product(*self.sweep.values()))

    def drawn(self, seed: int, draw: int) -> Values:
        return {key: source.draw(key, seed, draw) for key, source in self.search.items() if draw}

    def setup(self, recipe: Recipe, bfloat16: bool, varied: Values) -> Setup:
        varied = {key: values[0] for key, values in self.sweep.items()} | varied
        method, recipe = self.reach.apply(recipe, *self.layers, varied)
        if recipe.precision == "auto":
            recipe = recipe.model_copy(update={"precision": "bfloat16" if bfloat16 else "float32"})
        return Setup(self.reach.method, method, recipe)


def _expand(
    task: OpenTask, all_axes: list[_Axes], grid: Grid, bfloat16: bool, jobs: dict[str, StageJob]
) -> Iterator[Run]:
    """The task's runs. Their stages are added to `jobs`."""
    # These sizes serve estimates only, so one seed's split is enough.
    counts = {
        held_out: task.dataset.split(task.split_spec(held_out, grid.seeds[0])).summary.train_counts
        for held_out in task.held_outs
    }
    for axes in all_axes:
        search = {key: source.model_dump(mode="json") for key, source in axes.search.items()}
        for variant in axes.variants():
            defaults = axes.setup(task.recipe, bfloat16, variant)
            data = [task.source.fingerprint, task.summary.imbalance, task.summary.split_seed]
            setup_hash = digest([data, defaults.stage_hashes, search, axes.draws])
            for seed, draw in product(grid.seeds, range(axes.draws)):
                drawn = axes.drawn(seed, draw)
                setup = axes.setup(task.recipe, bfloat16, variant | drawn) if drawn else defaults
                for held_out in task.held_outs:
                    run = Run(
                        task=task.summary.label,
                        held_out=held_out,
                        method=setup.named.name,
                        variant=variant,
                        overrides=axes.overrides,
                        draw=draw,
                        drawn=drawn,
                        seed=seed,
                        stages=tuple(setup.keys(task.source, task.split_spec(held_out, seed))),
                        setup=setup_hash,
                    )
                    for position, key in enumerate(run.stages):
                        if key not in jobs:
                            jobs[key] = _job(run, position, setup, task, counts[held_out])
                    yield run


def _job(run: Run, position: int, setup: Setup, task: OpenTask, class_counts: Sequence[int]) -> StageJob:
    stage, steps, images = setup.stages[position], 0, 0
    if isinstance(stage, Train):
        batch = setup.recipe.total_batch(max(1, len(task.dataset.domains) - len(run.held_out)))
        steps = setup.schedule(stage).length(class_counts, batch)[0]
        images = steps * batch * stage.views
    # Unvalidated, so that the jobs of one setup share its dictionaries.
    return StageJob.model_construct(
        key=run.stages[position],
        parent=run.stages[position - 1] if position else None,
        label=run.label,
        stage=stage_name(stage),
        position=position,
        steps=steps,
        images=images,
        method=setup.named.reference,
        method_settings=setup.method_settings,
        recipe=setup.recipe_settings,
        data=task.source,
        split=task.split_spec(run.held_out, run.seed),
    )


def _chosen(references: Sequence[str], listed: Sequence[NamedMethod]) -> list[NamedMethod]:
    """`--methods` may call the grid's own methods by their table names."""
    by_name = {method.name: method for method in listed}
    return [by_name.get(reference) or find_method(reference) for reference in references]


def _refuse_twins(kind: str, names: Sequence[str], advice: str) -> None:
    if twins := [name for name, count in Counter(map(str.lower, names)).items() if count > 1]:
        raise InputError(f"two {kind}s are called {twins[0]!r}{advice}")


def _refuse_idle_axes(grid: Grid, axes: Sequence[_Axes], overrides: Mapping[str, JsonValue]) -> None:
    reached = {key for one in axes for key in (*one.sweep, *one.search)}
    if not overrides and (idle := [key for key in (*grid.sweep, *grid.search) if key not in reached]):
        raise InputError(f"none of the grid's methods has the setting {idle[0]!r}")


def _refuse_too_many(runs: int) -> None:
    if runs > MAX_RUNS:
        raise InputError(f"the grid has at least {runs:,} runs, and the limit is {MAX_RUNS:,}; split it")
