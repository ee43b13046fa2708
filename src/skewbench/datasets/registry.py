"""Every dataset by name."""

from collections.abc import Mapping

from skewbench.datasets.own.folder import OwnImages
from skewbench.datasets.reader import DatasetReader
from skewbench.datasets.standard.digits import Digits
from skewbench.datasets.standard.domains import DOMAINS
from skewbench.datasets.standard.long_tail import LONG_TAIL
from skewbench.datasets.standard.multi_domain import MULTI_DOMAIN

_READERS = (
    *LONG_TAIL,
    *DOMAINS,
    *MULTI_DOMAIN,
    OwnImages(name="folder", summary="Your own images: `path` names a folder, a manifest or an .npz"),
    Digits(
        name="digits-lt",
        summary="Embedded toy: scikit-learn's digits cut to a long tail; imbalance 20 by default",
        default_imbalance=20.0,
    ),
    Digits(
        name="digits-rotated",
        summary="Embedded toy: scikit-learn's digits in 4 domains, turned by 0 to 45 degrees",
        angles=(0, 15, 30, 45),
    ),
)

DATASETS: Mapping[str, DatasetReader] = {reader.name: reader for reader in _READERS}
