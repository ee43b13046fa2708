from io import StringIO
from types import SimpleNamespace

import pytest
from rich.console import Console

from skewbench.benchmark.workers import display
from skewbench.core.records import Progress
from tests.training import plan_of, write_grid


@pytest.mark.parametrize(("of_the_stage", "in_all"), [(None, "0:03:00"), (100, "0:03:00"), (240, "0:04:00")])
def test_the_time_left_goes_by_this_launchs_steps_or_a_slower_stages(
    tmp_path, monkeypatch, of_the_stage, in_all
):
    (planned,), clock, out = plan_of(write_grid(tmp_path)).stages.values(), [0.0], StringIO()
    monkeypatch.setattr(display, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    shown = display.Display([planned], Console(file=out))
    for seconds, step in ((0, 64), (60, 80)):
        clock[0] = seconds
        shown.advanced(
            planned, Progress(key=planned.key, stage="main", step=step, steps=128, seconds_left=of_the_stage)
        )
    assert f"about {in_all} left in all" in out.getvalue()
