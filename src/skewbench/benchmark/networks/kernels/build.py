"""Compiles the kernels for this CPU, once for each user and cache folder."""

import ctypes
import hashlib
import logging
import os
import subprocess
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from skewbench.core import environment
from skewbench.core.files import Folders, publish

Kernels = Mapping[tuple[int, int], ctypes.CDLL]
"""By a convolution's input and output channels."""

SOURCE = Path(__file__).with_name("winograd.c")
CHANNELS = ((16, 16), (16, 32), (32, 32), (32, 64), (64, 64))
COMMAND = ("gcc", "-O2", "-shared", "-fPIC", "-mfma", "-ffp-contract=fast")
# Not -march=native: the nodes that share a cache folder may differ.
INSTRUCTIONS = {"AVX512": ("-mavx512f", "-mavx512dq"), "AVX2": ("-mavx2",)}
log = logging.getLogger(__name__)


def own_kernels(threads: int, dtype: torch.dtype = torch.float32) -> Kernels | None:
    """None where torch's are to be used. Ours have one thread."""
    if environment.torch_kernels() or threads > 1 or dtype not in (torch.float32, torch.bfloat16):
        return None
    return compiled(torch.backends.cpu.get_cpu_capability(), dtype)


@cache
def compiled(capability: str, dtype: torch.dtype) -> Kernels | None:
    if capability not in INSTRUCTIONS:
        return None
    command = [*COMMAND, *INSTRUCTIONS[capability], f"-DBFLOAT16={dtype == torch.bfloat16:d}"]
    try:
        return {pair: _load([*command, f"-DINPUTS={pair[0]}", f"-DOUTPUTS={pair[1]}"]) for pair in CHANNELS}
    except (OSError, subprocess.CalledProcessError) as error:
        log.warning("using torch's slower CPU kernels, since skewbench's could not be built: %s", error)
        return None


def _load(command: list[str]) -> ctypes.CDLL:
    name = hashlib.sha256(SOURCE.read_bytes() + " ".join(command).encode()).hexdigest()[:24]
    path = Folders.find().cache / f"kernels-{os.getuid()}" / f"{name}.so"
    # People may share a cache folder, and must not run each other's code.
    if not path.exists() or path.stat().st_uid != os.getuid():
        with TemporaryDirectory() as folder:
            built = Path(folder) / path.name
            # In its own session, so that Ctrl-C does not pass for a failed build.
            subprocess.run(
                [*command, SOURCE, "-o", built], check=True, capture_output=True, start_new_session=True
            )
            publish(path, built.read_bytes())
    return ctypes.CDLL(str(path))
