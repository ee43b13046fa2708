"""A launch indexes and checks a dataset; its jobs only load that index."""

from pathlib import Path

import numpy as np

from skewbench.core.errors import InputError, unknown
from skewbench.core.files import Folders, require_writable
from skewbench.core.jobs import DataSource
from skewbench.core.settings import digest
from skewbench.datasets.dataset import Dataset
from skewbench.datasets.declaration import Declaration
from skewbench.datasets.index import Index, load_index, save_index
from skewbench.datasets.registry import DATASETS


def open_dataset(
    name: str,
    folders: Folders,
    *,
    path: Path | None = None,
    accept_nonstandard: bool = False,
    download: bool = False,
    reread: bool = False,
) -> Dataset:
    """Checks the data and brings its cached index up to date. `reread` takes nothing from that index."""
    declaration = _declaration(name)
    if path is not None and name != "folder":
        raise InputError(f'path is for dataset = "folder"; {name} is found through --data')
    path = path and Path(path).expanduser().absolute()
    require_writable(folders.cache, "the cache (SKEWBENCH_CACHE)")
    if download:
        declaration.fetch(folders)
    cached = _index_path(declaration, folders, path)
    earlier = None if reread else load_index(cached)
    try:
        index = declaration.index(folders, path, earlier, accept_nonstandard)
        if earlier is None or not _same(index, earlier):
            save_index(index, cached)
    except OSError as error:
        raise InputError(f"cannot index {name}: {error.filename}: {error.strerror}") from None
    return Dataset(declaration, index, folders)


def reopen_dataset(source: DataSource) -> Dataset:
    """The dataset as it was at launch, without a look at its folders."""
    declaration = _declaration(source.dataset)
    cached = _index_path(declaration, source.folders, Path(source.path) if source.path else None)
    index = load_index(cached)
    if index is None:
        raise InputError(
            f"the index of {source.dataset} is not at {cached}. Run the grid again; on a cluster, "
            "SKEWBENCH_CACHE must name a folder that every node sees"
        )
    if index.fingerprint != source.fingerprint:
        raise InputError(f"the data of {source.dataset} has changed since the launch; run the grid again")
    return Dataset(declaration, index, source.folders)


def _declaration(name: str) -> Declaration:
    if name not in DATASETS:
        raise unknown("dataset", name, DATASETS)
    return DATASETS[name]


def _index_path(declaration: Declaration, folders: Folders, path: Path | None) -> Path:
    # A linked manifest's images lie beside the link, so only the folders above it are resolved.
    place = folders.data if path is None else path.parent.resolve() / path.name
    return folders.cache / "index" / f"{declaration.name}-{digest(str(place))}.npz"


def _same(index: Index, earlier: Index) -> bool:
    def facts(of: Index) -> tuple[object, ...]:
        return of.fingerprint, of.deviation, of.edition, of.catalogue.root, of.catalogue.files

    return (
        facts(index) == facts(earlier)
        and np.array_equal(index.stamps, earlier.stamps)
        and np.array_equal(index.catalogue.lines, earlier.catalogue.lines)
    )
