"""What Submitit pickles and calls. A signal kills a job until it gets here, so this imports little."""

import logging
import signal
import threading


def train(root: str, grid: str, name: str, workers: int, gpus: int, index: int, stages: list[str]) -> None:
    stop = threading.Event()
    # USR2 is the time limit's warning. Preemption, a requeue and a cancel send only TERM.
    for warning in (signal.SIGUSR2, signal.SIGTERM):
        signal.signal(warning, lambda *_: stop.set())
    _log_to_stderr()
    from skewbench.slurm.training_job import TrainingJob

    TrainingJob(root, grid, name, index).run(stages, workers=workers, gpus=gpus, stop=stop)


def report(root: str, grid: str) -> None:
    # Ignored signals stay ignored in scontrol, which has to outlive this job's own requeue.
    for warning in (signal.SIGUSR2, signal.SIGTERM):
        signal.signal(warning, signal.SIG_IGN)
    _log_to_stderr()
    from skewbench.slurm import report_job

    report_job.run(root, grid)


def _log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("skewbench %(asctime)s: %(message)s", "%Y-%m-%d %H:%M:%S"))
    log = logging.getLogger("skewbench")
    log.addHandler(handler)
    log.setLevel(logging.INFO)
