"""CIFAR in the folders that torchvision unpacks."""

import codecs
import hashlib
import pickle
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from skewbench.core.errors import InputError
from skewbench.core.files import Folders
from skewbench.core.records import Role
from skewbench.datasets.catalogue import Catalogue, Entry
from skewbench.datasets.declaration import Declaration
from skewbench.datasets.errors import missing, nonstandard
from skewbench.datasets.index import Index
from skewbench.datasets.pixels import Pixels, index_pixels, load_pixels
from skewbench.datasets.scan import stamp


@dataclass(frozen=True, kw_only=True)
class Cifar(Declaration):
    default_imbalance: float | None = 100.0
    folder: str
    md5s: Mapping[str, str]
    """Of the training files in order, then the test file, then the file of class names."""
    labels_key: str
    names_key: str

    def index(self, folders: Folders, path: Path | None, earlier: Index | None, accept: bool) -> Index:
        root = folders.data if folders.data.name == self.folder else folders.data / self.folder
        try:
            stamps = np.array([stamp(root / name) for name in self.md5s], dtype=np.int64)
            standard = earlier and not earlier.deviation and np.array_equal(earlier.stamps, stamps)
            if earlier and standard and load_pixels(earlier, folders) is not None:
                return earlier
            altered = [name for name, md5 in self.md5s.items() if _md5(root / name) != md5]
        except OSError as error:
            raise missing(self.name, f"cannot read {error.filename}: {error.strerror}", "") from None
        differences = [f"the MD5 is not the official one for {', '.join(altered)}"] if altered else []
        deviation = nonstandard(self.name, root, differences, accept)
        return replace(index_pixels(*self._read(root), stamps, folders), deviation=deviation)

    def _read(self, root: Path) -> tuple[Catalogue, Pixels]:
        *train, test, meta = self.md5s
        parts: dict[Role, list[str]] = {"train": train, "test": [test]}
        entries, batches, name = [], [], meta
        try:
            classes = [str(text) for text in _unpickle(root / meta)[self.names_key]]
            class_of = dict(enumerate(classes))
            for role, names in parts.items():
                labels: list[str] = []
                for name in names:
                    batch = _unpickle(root / name)
                    labels += [class_of[label] for label in batch[self.labels_key]]
                    shape = (len(batch[self.labels_key]), 3, 32, 32)
                    batches.append(batch["data"].astype(np.uint8, casting="safe", copy=False).reshape(shape))
                entries += [Entry(str(position), label, role=role) for position, label in enumerate(labels)]
        except Exception as error:  # A damaged pickle can raise anything.
            raise InputError(f"{root / name} is not a CIFAR file: {error!r}") from None
        return Catalogue.of(entries, root, "pixels", classes), np.concatenate(batches).transpose(0, 2, 3, 1)


class _ArraysOnly(pickle.Unpickler):
    """A pickle can call any function that it names; this one may name only what builds an array."""

    def find_class(self, module: str, name: str) -> Any:
        empty = np.empty(0)
        allowed = {
            ("numpy", "ndarray"): np.ndarray,
            ("numpy", "dtype"): np.dtype,
            ("numpy.core.multiarray", "_reconstruct"): empty.__reduce__()[0],
            ("numpy.core.numeric", "_frombuffer"): empty.__reduce_ex__(5)[0],
            ("_codecs", "encode"): codecs.encode,
        }
        if found := allowed.get((module.replace("._core", ".core"), name)):
            return found
        raise pickle.UnpicklingError(f"it would call {module}.{name}")


def _unpickle(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        return dict(_ArraysOnly(file, encoding="latin1").load())


def _md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
