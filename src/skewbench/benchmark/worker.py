"""A worker process: reads jobs from its input, one JSON line each, and answers on its output."""

import json
import logging
import os
import queue
import signal
import sys
import threading
import traceback
from contextlib import suppress
from pathlib import Path

from skewbench.benchmark.monitor import Monitor, Stopped
from skewbench.benchmark.pending import can_build_on
from skewbench.benchmark.pool import STOP_SIGNALS
from skewbench.core.jobs import StageJob
from skewbench.core.store import Store


def main(store: Store, slot: int, workers: int) -> None:
    # Whatever a user's method prints must not end up among the answers.
    answers = os.dup(1)
    os.dup2(2, 1)
    logging.basicConfig(format="skewbench: %(message)s")

    def answer(**message: object) -> None:
        with suppress(BrokenPipeError):  # The supervisor is gone, and `listen` has noticed.
            os.write(answers, json.dumps(message).encode() + b"\n")

    monitor = Monitor(lambda step, steps: answer(step=step, steps=steps))
    jobs: queue.SimpleQueue[str] = queue.SimpleQueue()

    def stop(*_: object) -> None:
        monitor.stopping = True
        jobs.put("")

    def listen() -> None:
        for line in sys.stdin:
            jobs.put(line)
        stop()

    threading.Thread(target=listen, daemon=True).start()
    for number in STOP_SIGNALS:
        signal.signal(number, stop)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)

    while line := jobs.get():
        job = StageJob.model_validate_json(line)
        try:
            answer(**_work(job, store, monitor, slot, workers))
        except Stopped:
            answer(outcome="stopped")
        except Exception as error:
            reason = f"{type(error).__name__}: {error}".strip().splitlines()[0]
            diverged = isinstance(error, FloatingPointError)
            answer(outcome="failed", reason=reason, traceback=traceback.format_exc(), diverged=diverged)


def _work(job: StageJob, store: Store, monitor: Monitor, slot: int, workers: int) -> dict[str, object]:
    while True:
        monitor.check()
        with store.lease(job.key) as held:
            if can_build_on(job.key, store):
                return {"outcome": "done"}
            if job.parent and not can_build_on(job.parent, store):
                return {
                    "outcome": "failed",
                    "reason": "the stage before it has not finished",
                    "inherited": True,
                }
            if held:
                # Late, so that the signal handlers are in place during torch's slow import.
                from skewbench.benchmark.engine.execute import execute
                from skewbench.benchmark.engine.machine import claim_machine

                execute(job, store, claim_machine(slot, workers), monitor)
                return {"outcome": "done"}
        monitor.pause()


if __name__ == "__main__":
    main(Store(Path(sys.argv[1])), int(sys.argv[2]), int(sys.argv[3]))
    sys.stdout.flush()
    os._exit(0)  # Everything is on disk, and torch takes a second to tear itself down.
