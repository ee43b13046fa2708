"""What a launch checks and fetches before anything trains."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

from skewbench.benchmark.engine.backbones import build_backbone, fetch_weights, weights_path
from skewbench.benchmark.plan import Plan
from skewbench.benchmark.recipes import STREAMED, NetworkSettings, Recipe
from skewbench.core.errors import InputError
from skewbench.core.files import offline, require_writable
from skewbench.core.jobs import SplitSpec, StageJob
from skewbench.datasets import Dataset

MAX_RESIDENT_GB = 8


def preflight(plan: Plan, jobs: Sequence[StageJob]) -> None:
    """For the `jobs` that are still to be trained."""
    datasets = {task.source: task.dataset for task in plan.tasks}
    splits = dict.fromkeys((job.data, job.split) for job in jobs)
    validated = {(source, spec) for source, spec in splits if _has_validation(datasets[source], spec)}
    searched = {run.key for run in plan.manifest.runs if run.draw}
    for job in jobs:
        if (job.recipe["swad"] or job.key in searched) and (job.data, job.split) not in validated:
            raise InputError(
                f"{job.label}: SWAD and searches need validation images of most classes; add a `val` part"
            )

    backbones = {}
    for job in {(job.data, id(job.recipe)): job for job in jobs}.values():
        recipe = Recipe.model_validate(job.recipe)
        backbones[recipe.network.backbone, recipe.network.pretrained, job.data.folders.cache] = recipe.network
        gigabytes = len(datasets[job.data].labels) * recipe.image_size**2 * 3 / 1e9
        if gigabytes > MAX_RESIDENT_GB and recipe.augment not in STREAMED and not recipe.network.frozen:
            raise InputError(
                f"{job.label}: augment = {recipe.augment!r} keeps {gigabytes:.0f} GB of images in memory, "
                f"and the limit is {MAX_RESIDENT_GB}; lower image_size, or stream with augment = 'domain'"
            )
    for (_, _, cache), network in backbones.items():
        require_writable(cache, "the cache ($SKEWBENCH_CACHE)")
        _prepare_backbone(network, cache)


def check_backbones(jobs: Sequence[StageJob]) -> None:
    """The part of `preflight` that a dry run can afford."""
    for job in {str(job.recipe["network"]): job for job in jobs}.values():
        untrained = NetworkSettings.model_validate(job.recipe["network"]).model_copy(
            update={"pretrained": False}
        )
        build_backbone(untrained, job.data.folders.cache)


def _has_validation(dataset: Dataset, spec: SplitSpec) -> bool:
    roles = dataset.split(spec).roles
    return "val" in roles and 2 * len(set(dataset.labels[roles["val"]])) > len(dataset.classes)


def _prepare_backbone(network: NetworkSettings, cache: Path) -> None:
    path = weights_path(network.backbone, cache)
    if not network.pretrained:
        build_backbone(network, cache)
    elif not zipfile.is_zipfile(path):
        if offline():
            raise InputError(
                f"the weights of {network.backbone} are not at {path}, and SKEWBENCH_OFFLINE is set"
            )
        fetch_weights(network.backbone, cache)
