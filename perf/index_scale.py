"""How indexing grows with the number of images: `python perf/index_scale.py [SIZE ...]`.

Each figure comes from a process of its own. The images are 8×8, so that the time is the index's own.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from skewbench.core.files import Folders
from skewbench.core.jobs import DataSource, SplitSpec
from skewbench.datasets import open_dataset, reopen_dataset

DOMAINS, CLASSES = 4, 100
IMAGES_READ_BY_JOB = 20_000


def generate(root: Path, size: int) -> None:
    with (root / "manifest.csv").open("w") as manifest:
        manifest.write("path,label,domain\n")
        for number in range(size):
            domain, label = f"domain{number % DOMAINS}", f"class{number // DOMAINS % CLASSES:03}"
            name = f"{domain}/{label}/image_{number:07}.ppm"
            if number < DOMAINS * CLASSES:
                (root / name).parent.mkdir(parents=True)
            (root / name).write_bytes(b"P6 8 8 255\n" + number.to_bytes(8 * 8 * 3, "big"))
            manifest.write(f"{name},{label},{domain}\n")


def measure(path: Path, folders: Folders, fingerprint: str | None) -> tuple[str, float, float, float]:
    """A launch or, given a fingerprint, a job: the fingerprint, seconds, CPU seconds and peak MB."""
    start, cpu_start = time.perf_counter(), time.process_time()
    if fingerprint is None:
        dataset = open_dataset("folder", folders, path=path)
    else:
        source = DataSource(dataset="folder", path=str(path), fingerprint=fingerprint, folders=folders)
        dataset = reopen_dataset(source)
    split = dataset.split(SplitSpec(held_out=dataset.domains[:1]))
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    if fingerprint is not None:
        for index in split.roles["train"][:IMAGES_READ_BY_JOB].tolist():
            dataset.read(index)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return dataset.fingerprint, seconds, cpu_seconds, peak


def main(sizes: list[int]) -> None:
    print("| Images | Layout | Step | Seconds | CPU seconds | Peak MB |\n|---:|---|---|---:|---:|---:|")
    for size in sizes:
        with tempfile.TemporaryDirectory() as scratch:
            root = Path(scratch) / "images"
            root.mkdir()
            generate(root, size)
            folders = Folders(data=root, cache=Path(scratch) / "cache")
            for layout, path in (("folders", root), ("manifest", root / "manifest.csv")):
                fingerprint = None
                for step in ("first launch", "next launch", "job"):
                    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                        task = pool.submit(measure, path, folders, fingerprint if step == "job" else None)
                        fingerprint, seconds, cpu, peak = task.result()
                    print(
                        f"| {size:,} | {layout} | {step} | {seconds:.2f} | {cpu:.2f} | {peak:.0f} |",
                        flush=True,
                    )


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or [50_000, 500_000])
