"""SLURM's command-line tools, none of which may hang its caller."""

import os
import re
import subprocess
from dataclasses import dataclass

TIMEOUT_SECONDS = 30
_SUBMIT_LIMIT = re.compile(r"\w*(?:Submit\w*Limit|MaxSubmitJob)\w*|Resource temporarily unavailable")


class SchedulerError(Exception):
    """SLURM refused a request, or did not answer."""

    @property
    def submit_limit(self) -> str | None:
        """SLURM's name for the limit on queued jobs that caused the refusal, if one did."""
        limit = _SUBMIT_LIMIT.search(str(self))
        return limit[0] if limit else None


@dataclass(frozen=True)
class QueuedJob:
    """A job, or one element of an array, that has not left the queue."""

    id: str
    state: str
    reason: str
    name: str

    @property
    def condition(self) -> str:
        """Why it is pending, or else its state."""
        return self.reason if self.state == "PENDING" and self.reason != "None" else self.state

    @property
    def array_id(self) -> str:
        return self.id.partition("_")[0]

    @property
    def index(self) -> int:
        return int(self.id.partition("_")[2] or 0)


def call(*command: str, stdin: str = "") -> str:
    # These variables would filter what squeue shows and what scancel cancels.
    env = {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SCANCEL_"))}
    try:
        result = subprocess.run(
            command, input=stdin, capture_output=True, errors="replace", env=env, timeout=TIMEOUT_SECONDS
        )
    except FileNotFoundError:
        raise SchedulerError(f"{command[0]} is not on the PATH") from None
    except subprocess.TimeoutExpired:
        raise SchedulerError(f"{command[0]} did not answer in {TIMEOUT_SECONDS} s") from None
    if result.returncode:
        raise SchedulerError(result.stderr.strip() or f"{command[0]} exited with {result.returncode}")
    return result.stdout


def queue() -> list[QueuedJob]:
    """All of this user's jobs, from one call."""
    lines = call("squeue", "--me", "--all", "--array", "--noheader", "--format=%i|%T|%r|%j").splitlines()
    rows = (line.split("|", 3) for line in lines)
    return [QueuedJob(*row) for row in rows if len(row) == 4]


def is_running(job_id: str) -> bool:
    return "JobState=RUNNING" in call("scontrol", "show", "job", job_id).split()


def largest_array() -> int:
    config = call("scontrol", "show", "config")
    limits = re.findall(r"\b(?:MaxArraySize|max_array_tasks)\s*=\s*(\d+)", config)
    # A size of 0 turns arrays off, and Submitit sends a single job without one.
    return max(1, min(map(int, limits), default=1))
