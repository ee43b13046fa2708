"""One stage as a worker receives it: plain data that loads without torch."""

from typing import Literal

from pydantic import JsonValue

from skewbench.core.files import Folders
from skewbench.core.records import Stored

Outcome = Literal["done", "failed", "stopped"]


class DataSource(Stored):
    """A dataset as it was at launch."""

    dataset: str
    path: str | None = None
    """Absolute; for `folder` only."""
    fingerprint: str
    folders: Folders


class SplitSpec(Stored):
    imbalance: float | None = None
    split_seed: int = 0
    held_out: tuple[str, ...] = ()
    """In the dataset's order."""
    seed: int = 0
    """The run's seed, which also divides each domain."""


class StageJob(Stored):
    key: str
    parent: str | None
    label: str
    stage: str
    position: int
    """Its index among the method's stages."""
    steps: int
    images: int
    """Those that its steps pass through the network: a measure of its cost."""
    method: str
    """A registry name, `/absolute/file.py:Name` or `module:Name`."""
    method_root: str | None = None
    """The folder that a `module:Name` is imported from; a worker's path may lack it."""
    method_settings: dict[str, JsonValue]
    recipe: dict[str, JsonValue]
    data: DataSource
    split: SplitSpec
