import errno
import os

import numpy as np
import pytest
import torch

from skewbench.benchmark.engine import checkpoints, data, swad
from skewbench.benchmark.engine.evaluate import DivergedError
from skewbench.benchmark.engine.execute import StageRun, execute
from skewbench.benchmark.engine.machine import claim_machine
from skewbench.benchmark.monitor import Monitor, Stopped
from skewbench.core.store import Store
from tests.training import (
    BRIEF,
    DOMAINS,
    LONG_TAIL,
    StopsAt,
    assert_same_results,
    plan_of,
    same_weights,
    train,
    weights,
    write_grid,
)

pytestmark = pytest.mark.usefixtures("on_cpu")
SWAD = {"swad": True, "main.steps": 31, "main.eval_every": 5, "network.neck": 16}


@pytest.fixture
def stores(tmp_path):
    return Store(tmp_path / "first"), Store(tmp_path / "second")


def only_job(tmp_path, task=LONG_TAIL, **settings):
    (job,) = plan_of(write_grid(tmp_path, task=task), overrides=BRIEF | settings).jobs.values()
    return job


@pytest.mark.parametrize("task", [LONG_TAIL, DOMAINS], ids=["long-tail", "domains"])
def test_changing_the_test_labels_changes_no_trained_weight(tmp_path, stores, monkeypatch, task):
    grid = write_grid(tmp_path, ["dro-learned", "supcon", "pcl", "logit-adjust"], task)
    plan = plan_of(grid, overrides=BRIEF | {"swad": True})
    train(plan, stores[0])
    job = next(iter(plan.jobs.values()))
    dataset, feed = data.open_data(job.data, plan.tasks[0].recipe, claim_machine(), Monitor())
    split, labels = dataset.split(job.split), dataset.labels.copy()
    tested = np.concatenate([split.roles[role] for role in ("test", "oracle") if role in split.roles])
    labels[tested] = (labels[tested] + 1) % 10
    wrong = type(
        "Relabelled", (), {"labels": labels, "__getattr__": lambda _, name: getattr(dataset, name)}
    )()
    monkeypatch.setattr("skewbench.benchmark.engine.execute.open_data", lambda *_: (wrong, feed))
    train(plan, stores[1])
    for key in plan.jobs:
        assert stores[0].record(key).checkpoints != stores[1].record(key).checkpoints
        for which in ("last", "swad"):
            assert same_weights(weights(stores[0], key, which), weights(stores[1], key, which))


def test_each_dro_stage_trains_only_its_part(tmp_path, stores):
    plan = plan_of(
        write_grid(tmp_path, ["dro-learned"]), overrides=BRIEF | {"refine.lr": 0.05, "dro.radius": 0.01}
    )
    train(plan, stores[0])
    main, refine, head = (weights(stores[0], key) for key in plan.jobs)
    classifier = {"classifier.weight", "classifier.bias"}
    assert {name for name in main if not main[name].equal(refine[name])} == main.keys() - classifier
    assert {name for name in main if not refine[name].equal(head[name])} == classifier
    assert set(stores[0].record(plan.manifest.runs[0].key).per_class["radius"]) == {0}


def test_centroids_are_the_plain_training_means_before_each_epoch(tmp_path, stores):
    plan = plan_of(
        write_grid(tmp_path, ["dro-shared"]), overrides={"main.steps": 5, "refine.epochs": 3, "head.steps": 1}
    )
    train(plan, stores[0])
    run = StageRun(list(plan.jobs.values())[1], stores[0], claim_machine(), Monitor())
    training, checked = run.training(run.stage), []
    objective, images = training.update.objective, run.training_set
    start_epoch = objective.start_epoch

    def check(class_means):
        start_epoch(class_means)
        features = run.network.eval()(
            torch.tensor(run.dataset.pixels[images.indices]).permute(0, 3, 1, 2) / 255
        )[0]
        means = torch.stack([features[images.labels == label].mean(0) for label in range(10)])
        checked.append((training.history.step, torch.allclose(objective.centroids, means, atol=1e-5)))

    objective.start_epoch = check
    training.run()
    assert checked == [(epoch * training.epoch_steps, True) for epoch in range(3)]


def test_methods_with_one_seed_start_from_the_same_weights(tmp_path, stores):
    plan = plan_of(write_grid(tmp_path, ["ce", "pcl"]), seeds=[0, 1])
    starts = {
        job.label: StageRun(job, stores[0], claim_machine(), Monitor()).network.state_dict()
        for job in plan.jobs.values()
    }
    ce, other_seed, pcl, _ = starts.values()
    assert same_weights(ce, pcl)
    assert not same_weights(ce, other_seed)


def test_two_views_are_drawn_separately(tmp_path, stores):
    job = next(iter(plan_of(write_grid(tmp_path, ["supcon"])).jobs.values()))
    run = StageRun(job, stores[0], claim_machine(), Monitor())
    batch = next(run.training(run.stage).epochs.rest_of_epoch(0))
    assert torch.equal(*batch.inputs.chunk(2)) and torch.equal(*batch.labels.chunk(2))
    assert not torch.equal(*batch.draws.chunk(2))


def test_swad_is_the_mean_of_the_weights_after_each_step_of_its_segments(tmp_path, stores):
    run = StageRun(only_job(tmp_path, DOMAINS, **SWAD), stores[0], claim_machine(), Monitor())
    training = run.training(run.stage)
    snapshots = [run._weights()]
    training.update.objective.after_step = lambda: snapshots.append(run._weights())
    evaluations = training.run().evaluations
    ends = [evaluation.step for evaluation in evaluations]
    assert ends == [1, 6, 11, 16, 21, 26, 31]
    start, segments = swad.valley([np.mean([score.loss for score in at.scores[:3]]) for at in evaluations])
    bounds, averaged = [0, *ends], training.averaged_weights()
    means = [
        torch.stack([s["neck.1.weight"] for s in snapshots[bounds[k] + 1 : ends[k] + 1]]).mean(0)
        for k in segments
    ]
    torch.testing.assert_close(averaged["neck.1.weight"], torch.stack(means).mean(0))
    assert averaged["neck.2.running_mean"].equal(snapshots[bounds[start]]["neck.2.running_mean"])


@pytest.mark.parametrize(
    "settings",
    [
        SWAD | {"main.optimizer": "adam", "main.lr": 0.01},
        {"augment": "domain", "batch_size": 4, "per_domain": True},
    ],
    ids=["swad-adam-dropout", "streamed"],
)
def test_other_recipes_resume_exactly(tmp_path, stores, settings):
    plan = plan_of(write_grid(tmp_path, ["pcl", "tau-norm"], DOMAINS), overrides=BRIEF | settings)
    train(plan, stores[0])
    assert train(plan, stores[1], stop_every=12) > 1
    assert_same_results(*stores, plan.jobs)
    assert not list((stores[1].root / "checkpoints").iterdir())


def test_swad_does_not_disturb_training(tmp_path, stores):
    jobs = [only_job(tmp_path, **SWAD | {"swad": on}) for on in (True, False)]
    for job in jobs:
        execute(job, stores[0], claim_machine(), Monitor())
    assert same_weights(*(weights(stores[0], job.key) for job in jobs))
    assert [stores[0].record(job.key).swad is None for job in jobs] == [False, True]


def stop_twice(job, store):
    for _ in range(2):
        with pytest.raises(Stopped):
            execute(job, store, claim_machine(), StopsAt(4))
    return sorted(store.checkpoint_folder(job.key).iterdir())


def test_a_truncated_checkpoint_gives_way_to_the_one_before(tmp_path, stores, caplog):
    job, steps = only_job(tmp_path), []
    execute(job, stores[0], claim_machine(), Monitor())
    newest = stop_twice(job, stores[1])[-1]
    newest.write_bytes(newest.read_bytes()[:5000])
    execute(job, stores[1], claim_machine(), Monitor(lambda step, _: steps.append(step)))
    assert str(newest) in caplog.text
    assert steps[0] == 4
    assert_same_results(*stores, [job.key])


def test_a_passing_read_error_deletes_no_checkpoint(tmp_path, stores, monkeypatch):
    job = only_job(tmp_path)
    before = stop_twice(job, stores[0])

    def stale(_):
        raise OSError(errno.ESTALE, "Stale file handle")

    monkeypatch.setattr(checkpoints, "load_tensors", stale)
    with pytest.raises(OSError, match="Stale"):
        execute(job, stores[0], claim_machine(), Monitor())
    assert sorted(stores[0].checkpoint_folder(job.key).iterdir()) == before


def test_a_full_disk_names_the_file_and_keeps_the_last_checkpoint(tmp_path, stores, monkeypatch):
    job = only_job(tmp_path)
    before = stop_twice(job, stores[0])

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space left.*step-10\.pt"):
        execute(job, stores[0], claim_machine(), StopsAt(2))
    assert sorted(stores[0].checkpoint_folder(job.key).iterdir()) == before


def test_nan_is_never_saved_or_scored(tmp_path, stores):
    job = only_job(tmp_path, **{"main.lr": 1e30})
    with pytest.raises(DivergedError, match="NaN"):
        execute(job, stores[0], claim_machine(), Monitor())
    assert not stores[0].root.exists()


def test_the_record_counts_what_the_network_predicts(tmp_path, stores):
    job = only_job(tmp_path, DOMAINS)
    execute(job, stores[0], claim_machine(), Monitor())
    record, run = stores[0].record(job.key), StageRun(job, stores[0], claim_machine(), Monitor())
    run.network.load_state_dict(weights(stores[0], job.key))
    assert [(part.role, part.domain) for part in record.parts] == [
        *(("val", domain) for domain in ("rot00", "rot30", "rot45")),
        ("test", "rot15"),
        ("oracle", "rot15"),
    ]
    test = run.split.roles["test"]
    guesses = (
        run.network.eval()(torch.tensor(run.dataset.pixels[test]).permute(0, 3, 1, 2) / 255)[1]
        .argmax(1)
        .numpy()
    )
    labels = run.dataset.labels[test]
    assert list(record.checkpoints[-1].scores[3].correct) == [
        ((guesses == c) & (labels == c)).sum() for c in range(10)
    ]
    assert sum(record.parts[3].total) == len(test)
