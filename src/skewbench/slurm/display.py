"""A grid's status for people and for scripts."""

import json
import time
from collections import defaultdict
from collections.abc import Sequence

from rich.console import Console

from skewbench.core.manifest import Manifest
from skewbench.core.store import Store
from skewbench.slurm.status import GridStatus, StageStatus, grid_statuses

_MOST_LINES_PER_STATE = 20
_LONGEST_PAUSE_SECONDS = 30


def say(console: Console, text: str) -> None:
    """Prints paths, scripts and users' names as they are: no markup, no colours and no wrapping."""
    console.out(text, highlight=False)


def as_json(statuses: Sequence[GridStatus]) -> str:
    grids = [
        {
            "grid": status.grid,
            "counts": status.counts,
            "gpu_hours": status.gpu_hours,
            "jobs": status.jobs,
            "report_job": status.report_job,
            "scheduler_error": status.scheduler_error,
            "runs": [{"run": label, **vars(run)} for label, run in status.runs.items()],
        }
        for status in statuses
    ]
    return json.dumps({"grids": grids})


def as_text(status: GridStatus) -> str:
    lines = [_headline(status)]
    if status.scheduler_error and status.counts["unknown"]:
        lines.append(f"  SLURM could not be asked: {status.scheduler_error}")
    for state in ("running", "queued", "failed", "lost"):
        labels = defaultdict(list)
        for label, run in status.runs.items():
            if run.state == state:
                labels[_detail(run)].append(label)
        for detail, (first, *others) in list(labels.items())[:_MOST_LINES_PER_STATE]:
            lines.append(f"  {state:8}{first}{f' and {len(others)} more' if others else ''}: {detail}")
        if hidden := sum(map(len, list(labels.values())[_MOST_LINES_PER_STATE:])):
            lines.append(f"  {state:8}and {hidden} more; --json lists them all")
    if status.report_job:
        lines.append(f"  report  job {status.report_job}")
    if any(status.counts[state] for state in ("failed", "lost", "cancelled")):
        lines.append("  The same `skewbench run` command takes up what is not done.")
    return "\n".join(lines)


def _headline(status: GridStatus) -> str:
    counts = status.counts
    words = [f"{counts.pop('done')} of {len(status.runs)} runs done"]
    words += [f"{count} {state}" for state, count in counts.items() if count]
    return f"{status.grid}: {', '.join(words)}; {status.gpu_hours:.2f} GPU-hours"


def _detail(run: StageStatus) -> str:
    if run.state == "running":
        return f"{run.stage}, step {run.step} of {run.steps}" + (f", job {run.job}" if run.job else "")
    return f"{run.reason}" + (f"\n{'':10}log: {run.log}" if run.log and run.state != "queued" else "")


def follow(store: Store, manifest: Manifest, console: Console) -> bool:
    """Prints each change until the grid has no job left. Returns whether all of the runs are done."""
    began, shown = time.monotonic(), None
    while True:
        [status] = grid_statuses(store, [manifest])
        if not status.jobs and not status.scheduler_error:
            say(console, as_text(status))
            return status.counts["done"] == len(status.runs)
        if status.counts != shown:
            shown = status.counts
            say(console, f"{time.strftime('%H:%M:%S')} {_headline(status)}")
        # Quick for a short grid, and light on the scheduler for a long one.
        time.sleep(min(_LONGEST_PAUSE_SECONDS, 1 + (time.monotonic() - began) / 30))
