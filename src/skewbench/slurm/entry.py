"""What Submitit pickles and calls. A signal kills a job until it gets here, so this imports little."""

import logging
import signal
import threading

# USR2 is the time limit's warning. Preemption, a requeue and a cancel send only TERM.
_WARNINGS = (signal.SIGUSR2, signal.SIGTERM)


def train(root: str, grid: str, name: str, workers: int, gpus: int, index: int, stages: list[str]) -> None:
    stop = threading.Event()
    for warning in _WARNINGS:
        signal.signal(warning, lambda *_: stop.set())
    signal.signal(signal.SIGCONT, signal.SIG_DFL)  # Submitit's handler only fills the log.
    _log_to_stderr()
    from skewbench.slurm.training_job import TrainingJob

    TrainingJob(root, grid, name, index).run(stages, workers=workers, gpus=gpus, stop=stop)


def report(root: str, grid: str) -> None:
    ignore_warnings()
    _log_to_stderr()
    from skewbench.slurm import report_job

    report_job.run(root, grid)


def ignore_warnings() -> None:
    """Children inherit this, and scontrol has to outlive the TERM that its own requeue sends to the job."""
    for warning in _WARNINGS:
        signal.signal(warning, signal.SIG_IGN)


def _log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("skewbench %(asctime)s: %(message)s", "%Y-%m-%d %H:%M:%S"))
    log = logging.getLogger("skewbench")
    log.addHandler(handler)
    log.setLevel(logging.INFO)
