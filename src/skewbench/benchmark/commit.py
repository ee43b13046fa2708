"""The commit that a record names."""

import os
import subprocess
from functools import cache
from pathlib import Path

COMMIT_VARIABLE = "SKEWBENCH_COMMIT"


@cache
def current_commit() -> str | None:
    """A cluster job runs a copy of the package, outside the checkout, so its launch tells it."""
    checkout = Path(__file__).resolve().parents[3]
    if not (checkout / ".git").exists():
        return os.environ.get(COMMIT_VARIABLE) or None
    try:
        command = ["git", "describe", "--always", "--dirty", "--exclude=*"]
        return subprocess.run(command, cwd=checkout, capture_output=True, text=True).stdout.strip() or None
    except FileNotFoundError:
        return None
