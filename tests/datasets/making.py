"""Generated images and CIFAR files."""

import hashlib
import io
import os
import pickle

import numpy as np


def picture(seed):
    """A 4×4 image that differs for each seed, in a format whose bytes depend on no library."""
    return b"P6 4 4 255\n" + hashlib.sha384(os.fsencode(str(seed))).digest()


def encoded(image, kind, **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def tree(root, names):
    for name in names:
        write(root / name, picture(name))
    return root


def numbered(counts):
    """File names from `{folder: how many}`."""
    return [f"{folder}/{number:03}.png" for folder, count in counts.items() for number in range(count)]


def linked_tree(root, names):
    """Many names quickly: hard links to a few images."""
    for folder in {os.path.dirname(name) for name in names}:  # noqa: PTH120
        (root / folder).mkdir(parents=True, exist_ok=True)
    for start in range(0, len(names), 10_000):
        first = write(root / names[start], picture(start))
        for name in names[start + 1 : start + 10_000]:
            os.link(first, f"{root}/{name}")
    return root


def cifar10(data, train_labels, test_labels):
    """A copy in CIFAR-10's format. Each image's first red value is its position in its batch."""
    root = data / "cifar-10-batches-py"
    batches = {f"data_batch_{n}": part for n, part in enumerate(np.array_split(train_labels, 5), 1)}
    for name, labels in {**batches, "test_batch": np.array(test_labels)}.items():
        pixels = np.zeros((len(labels), 3072), dtype=np.uint8)
        pixels[:, 0] = np.arange(len(labels))
        write(root / name, pickle.dumps({"data": pixels, "labels": labels.tolist()}))
    write(root / "batches.meta", pickle.dumps({"label_names": [f"class {9 - n}" for n in range(10)]}))
    return root


def ids_by_role(dataset, split):
    return {role: [dataset.ids[index] for index in indices] for role, indices in split.roles.items()}
