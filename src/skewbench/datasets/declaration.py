"""What every dataset declares about itself."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from skewbench.core.files import Folders
from skewbench.datasets.index import Index


@dataclass(frozen=True, kw_only=True)
class Declaration(ABC):
    name: str
    summary: str
    toy: bool = False
    default_imbalance: float | None = None
    takes_imbalance: bool = True

    def fetch(self, folders: Folders) -> None:  # noqa: B027 (not every dataset has something to fetch)
        """Downloads what is public and missing."""

    @abstractmethod
    def index(self, folders: Folders, path: Path | None, earlier: Index | None, accept: bool) -> Index:
        """Finds and checks the data. `accept` lets a copy pass that differs from the standard one."""
