"""Standard datasets laid out as `<domain>/<class>/<image>`, read as DomainBed reads them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from skewbench.core.files import Folders
from skewbench.datasets.catalogue import Catalogue, Entry, in_protocol_order
from skewbench.datasets.declaration import Declaration
from skewbench.datasets.errors import missing, nonstandard
from skewbench.datasets.index import Index
from skewbench.datasets.scan import scan
from skewbench.datasets.walk import image_files, portable, torchvision_reads


@dataclass(frozen=True, kw_only=True)
class DomainFolders(Declaration):
    folder_names: tuple[str, ...]
    counts: Mapping[str, int]

    def index(self, folders: Folders, path: Path | None, earlier: Index | None, accept: bool) -> Index:
        root = next((folders.data / n for n in self.folder_names if (folders.data / n).is_dir()), None)
        if root is None:
            raise missing(self.name, f"there is no {folders.data / self.folder_names[0]}", "")
        entries = []
        for file in image_files(root, torchvision_reads):
            domain, label, *_ = portable(file).split("/")
            entries.append(Entry(portable(file), label, domain, file=file))
        catalogue = Catalogue.of(in_protocol_order(entries), root, "domainbed")
        differences = [] if len(entries) == sum(self.counts.values()) else [f"it has {len(entries):,} images"]
        deviation = nonstandard(self.name, root, differences, accept)
        return replace(scan(catalogue, earlier), deviation=deviation)
