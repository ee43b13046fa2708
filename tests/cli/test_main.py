import errno
import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from skewbench import cli
from tests.housekeeping.stores import train


def skewbench(*words, **options):
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-m", "skewbench", *words]
    return subprocess.run(command, env=os.environ | ascii_locale, stderr=subprocess.PIPE, **options)


@pytest.fixture(autouse=True)
def usual_interrupts():
    yield
    signal.signal(signal.SIGINT, signal.default_int_handler)


def test_two_interrupts_at_once_are_one_and_a_later_one_counts(monkeypatch):
    moments, interrupted = [100.0, 100.001, 101.0], []

    def app(**_):
        for moment in moments:
            monkeypatch.setattr(cli, "time", SimpleNamespace(monotonic=lambda moment=moment: moment))
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                interrupted.append(moment)

    monkeypatch.setattr(cli, "app", app)
    cli.main()
    assert interrupted == [100.0, 101.0]


def test_an_oserror_is_one_line_and_exit_2(monkeypatch, capsys):
    def full(**_):
        raise OSError(errno.ENOSPC, "No space left on device", "runs/records/a.json")

    monkeypatch.setattr(cli, "app", full)
    with pytest.raises(SystemExit, match="2"):
        cli.main()
    assert capsys.readouterr().err == "skewbench: runs/records/a.json: No space left on device\n"


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_output_to_a_full_disk_is_one_line_too():
    with Path("/dev/full").open("w") as full:
        done = skewbench("--help", stdout=full)
    assert (done.returncode, done.stderr) == (2, b"skewbench: No space left on device\n")


def test_any_text_is_printed_under_an_ascii_locale(tmp_path):
    store, _ = train(tmp_path / "été", [0], methods=["τ-norm"], name="old")
    store.manifest_path("old").unlink()
    done = skewbench("store", "prune", "--out", store.root, stdout=subprocess.PIPE)
    assert done.returncode == 0, done.stderr
    assert "τ-norm" in done.stdout.decode()
