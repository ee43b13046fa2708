"""Stopping a grid's jobs for good."""

from skewbench.core.files import publish
from skewbench.core.store import Store
from skewbench.slurm import scheduler
from skewbench.slurm.ledger import Ledger


def cancel_grid(store: Store, grid: str) -> int:
    """Returns the number of jobs that were in the queue. Running ones save their state as they stop."""
    ledger = Ledger(store)
    if not ledger.cancelled_path(grid).parent.is_dir():
        return 0
    with ledger.lock():
        jobs = [job.queued for job in ledger.jobs(scheduler.queue()) if job.grid == grid]
        if not jobs:
            return 0
        try:
            # The mark stops a job that is requeueing itself or feeding at this moment.
            publish(ledger.cancelled_path(grid), "")
        finally:
            scheduler.call("scancel", *sorted({job.array_id for job in jobs}))
    return len(jobs)
