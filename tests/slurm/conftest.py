import subprocess
from contextlib import ExitStack

import pytest
import torch

from tests.slurm.harness import User, running_cluster, until


@pytest.fixture(scope="package")
def cluster():
    """A site without accounting: sacct fails here."""
    with running_cluster(ACCT=0) as started:
        yield started


@pytest.fixture
def new_user(tmp_path):
    def clear_queue(user):
        if jobs := user.queue():
            subprocess.run(["scancel", *jobs], env=user.env)
        until(lambda: not user.queue())

    with ExitStack() as stack:

        def make(cluster, name, grid, profile="", **options):
            user = User(tmp_path / name, cluster, name, grid, profile, **options)
            if cluster:
                stack.callback(clear_queue, user)
                stack.callback(lambda: print(user.logs()))
            return user

        yield make


@pytest.fixture(scope="package")
def assert_undisturbed(tmp_path_factory):
    """Checks that a user's grid is finished, tidy, and equal to a local run of it bit for bit.

    If some of its stages are meant to fail, `keys` names the others.
    """
    reference = User(tmp_path_factory.mktemp("reference"), None, "reference", "")

    def check(user, keys=None):
        user.await_end()
        keys = keys or user.stage_keys()
        # One store holds the references of all grids, so each stage is trained once.
        if not set(keys) <= reference.store.names("records"):
            reference.grid = user.grid
            reference.run("--jobs", 1, code=int(keys != user.stage_keys()))
        for key in keys:
            records = [owner.store.record(key) for owner in (user, reference)]
            assert records[0].provenance["partition"] and not records[1].provenance["partition"]
            numbers = [record.model_dump(exclude={"cost", "provenance", "label"}) for record in records]
            assert numbers[0] == numbers[1]
            weights = [torch.load(owner.store.weights_path(key))["last"] for owner in (user, reference)]
            torch.testing.assert_close(*weights, rtol=0, atol=0)
            assert not user.store.checkpoint_folder(key).exists()
        assert (user.store.report_folder(user.name) / "runs.csv").is_file()

    return check
