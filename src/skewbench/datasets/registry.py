"""Every dataset by name. The pages under `datasets/` say where each count and checksum comes from."""

from collections.abc import Mapping

from skewbench.datasets.cifar import Cifar
from skewbench.datasets.declaration import Declaration
from skewbench.datasets.digits import Digits
from skewbench.datasets.domain_folders import DomainFolders

_DECLARATIONS = (
    Cifar(
        name="cifar10-lt",
        summary="CIFAR-10 cut to a long tail; imbalance 100 by default",
        folder="cifar-10-batches-py",
        md5s={
            "data_batch_1": "c99cafc152244af753f735de768cd75f",
            "data_batch_2": "d4bba439e000b95fd0a9bffe97cbabec",
            "data_batch_3": "54ebc095f3ab1f0389bbae665268c751",
            "data_batch_4": "634d18415352ddfa80567beed471001a",
            "data_batch_5": "482c414d41f54cd18b22e5b47cb7c3cb",
            "test_batch": "40351d587109b95175f43aff81a1287e",
            "batches.meta": "5ff9c542aee3614f3951f8cda6e48888",
        },
        labels_key="labels",
        names_key="label_names",
    ),
    Cifar(
        name="cifar100-lt",
        summary="CIFAR-100 cut to a long tail; imbalance 100 by default",
        folder="cifar-100-python",
        md5s={
            "train": "16019d7e3df5f24257cddd939b257f8d",
            "test": "f0ef6b0ae62326f3e7ffdfab6717acfc",
            "meta": "7973b15100ade9c7d40fb424638fde48",
        },
        labels_key="fine_labels",
        names_key="fine_label_names",
    ),
    DomainFolders(
        name="pacs",
        summary="Photos, art paintings, cartoons and sketches: 4 domains, 7 classes, 9,991 images",
        folder_names=("PACS", "kfold"),
        counts={"art_painting": 2048, "cartoon": 2344, "photo": 1670, "sketch": 3929},
    ),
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

DATASETS: Mapping[str, Declaration] = {declaration.name: declaration for declaration in _DECLARATIONS}
