"""What is left to train."""

import zipfile
from collections.abc import Iterable, Mapping

from skewbench.core.jobs import StageJob
from skewbench.core.store import Store


def has_weights(key: str, store: Store) -> bool:
    # torch saves a zip file, whose directory comes last: a truncated one has none.
    return zipfile.is_zipfile(store.weights_path(key))


def can_build_on(key: str, store: Store) -> bool:
    return has_weights(key, store) and store.record(key) is not None


def pending_jobs(jobs: Mapping[str, StageJob], finals: Iterable[str], store: Store) -> list[StageJob]:
    """The stages that the runs ending in `finals` still need, parents first."""
    recorded = store.names("records")
    needed = {key for key in finals if key not in recorded or store.record(key) is None}
    for job in reversed(list(jobs.values())):
        parent = job.parent
        if job.key in needed and parent and not (parent in recorded and can_build_on(parent, store)):
            needed.add(parent)
    return [job for job in jobs.values() if job.key in needed]
