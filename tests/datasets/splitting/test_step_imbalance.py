"""Cao et al.'s step imbalance."""

import numpy as np
import pytest

from skewbench.core.data import SplitSpec
from skewbench.core.errors import InputError
from skewbench.datasets import open_dataset
from skewbench.datasets.splitting.roles import long_tail_counts
from skewbench.results.names import task_name
from tests.datasets.making import cifar10
from tests.training import plan_of, write_grid

STEP = 'dataset = "digits-lt"\nrecipe = "quick"\nimbalance = 10\nprofile = "Step"'


@pytest.mark.parametrize(
    ("sizes", "imbalance", "counts"),
    [
        ([500] * 100, 100, [500] * 50 + [5] * 50),
        ([5000] * 10, 10, [5000] * 5 + [500] * 5),
        ([30, 90, 8, 100, 50], 10, [10, 90, 8, 100, 10]),
    ],
)
def test_the_smaller_half_is_cut_to_one_size(sizes, imbalance, counts):
    assert long_tail_counts(np.array(sizes), imbalance, "step").tolist() == counts


def test_it_keeps_the_first_of_each_shuffled_class_and_validates_on_no_leftovers(folders):
    labels = np.arange(200) % 10
    cifar10(folders.data, labels, range(10))
    dataset = open_dataset("cifar10-lt", folders, accept_nonstandard=True)
    random, kept = np.random.RandomState(0), []
    for label in range(10):
        kept += random.permutation(np.flatnonzero(labels == label))[: 20 if label < 5 else 4].tolist()
    roles = dataset.split(SplitSpec(imbalance=5, profile="step")).roles
    assert roles["train"].tolist() == sorted(kept) and "val" not in roles


def test_it_is_a_task_of_its_own(tmp_path):
    plan = plan_of(write_grid(tmp_path, task=STEP, rest="[[task]]\n" + STEP.replace("Step", "exponential")))
    step, usual = plan.manifest.runs
    assert (step.task, usual.task) == ("digits-lt-step-10", "digits-lt-10")
    assert step.key != usual.key and step.setup != usual.setup
    assert task_name(plan.manifest.tasks[0]) == "digits-lt (step imbalance 10)"
    with pytest.raises(InputError, match="needs an imbalance"):
        plan_of(write_grid(tmp_path, task='dataset = "digits-rotated"\nrecipe = "quick"\nprofile = "step"'))
