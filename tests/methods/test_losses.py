import json
from itertools import combinations
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import normalize

from skewbench import methods
from skewbench.methods import alignment_loss, dro_loss, pcl_loss, supcon_loss
from skewbench.methods.losses import coral_loss, released_dro_loss, released_pcl_loss

REFERENCE = json.loads(Path(__file__).with_name("reference_losses.json").read_text())
CLASSES = 4
seeds = st.integers(0, 2**31)
LOSSES = {
    "dro": lambda z, y, d, v: dro_loss(z, y, v, v[:, 0].abs()),
    "dro-cosine": lambda z, y, d, v: dro_loss(z, y, v, v[:, 0].abs(), distance="cosine", temperature=0.01),
    "pcl": lambda z, y, d, v: pcl_loss(z, y, v),
    "pcl-in-domain": lambda z, y, d, v: pcl_loss(z, y, v, scale=500.0, domains=d),
    "supcon": lambda z, y, d, v: supcon_loss(z, y, temperature=0.001),
    "alignment": lambda z, y, d, v: alignment_loss(z, y, d, scale=500.0),
    "coral": lambda z, y, d, v: coral_loss(z, d, 3),
}
each_loss = pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)


def tensor(values):
    return torch.tensor(
        values, dtype=torch.float64 if torch.tensor(values).is_floating_point() else torch.long
    )


def batch(seed, size=10):
    """Features, labels, domains, and a vector for each class."""
    torch.manual_seed(seed)
    z, v = torch.randn(size, 5).double(), torch.randn(CLASSES, 5).double()
    return z, torch.randint(CLASSES, (size,)), torch.randint(3, (size,)), v


@pytest.mark.parametrize("case", REFERENCE, ids=lambda case: case["function"])
def test_reference_values(case):
    options = {
        name: tensor(value) if isinstance(value, list) else value for name, value in case["options"].items()
    }
    value = getattr(methods, case["function"])(*map(tensor, case["arguments"]), **options)
    assert value.item() == pytest.approx(case["value"], rel=1e-12)


@each_loss
@given(seed=seeds)
def test_the_order_of_the_batch_does_not_matter(loss, seed):
    z, y, d, v = batch(seed)
    order = torch.randperm(len(y))
    assert loss(z[order], y[order], d[order], v).item() == pytest.approx(loss(z, y, d, v).item())


@each_loss
@pytest.mark.parametrize(
    "kind", ["one class", "one sample", "duplicates", "on centroids", "zeros", "far away"]
)
def test_degenerate_batches_give_finite_values_and_gradients(loss, kind):
    z, y, d, v = batch(0, size=1 if kind == "one sample" else 10)
    z = {"duplicates": z[:1].repeat(10, 1), "on centroids": v[y], "zeros": 0 * z, "far away": 1e4 * z}.get(
        kind, z
    )
    z, v = z.float().requires_grad_(), v.float().requires_grad_()
    value = loss(z, 0 * y if kind == "one class" else y, d, v)
    value.backward()
    assert all(values.isfinite().all() for values in (value, z.grad, v.grad) if values is not None)


@each_loss
def test_mixed_precision_is_computed_in_float32(loss):
    z, y, d, v = batch(1)
    z, v = z.bfloat16(), v.bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        mixed = loss(z, y, d, v)
    assert mixed.dtype == torch.float32
    assert mixed == loss(z.float(), y, d, v.float())


@each_loss
def test_gradients_match_finite_differences(loss):
    z, y, d, v = batch(2, size=6)
    assert torch.autograd.gradcheck(
        lambda z, v: loss(z, y, d, v), (z.requires_grad_(), v.requires_grad_()), atol=1e-3
    )


@given(seed=seeds)
def test_dro_bounds_the_loss_at_any_centroid_within_the_radius(seed):
    z, _, _, centroids = batch(seed, size=CLASSES)
    labels, radii = torch.arange(CLASSES), 2 * torch.rand(CLASSES).double()
    moved = centroids + normalize(torch.randn_like(centroids)) * radii[:, None] * torch.rand(CLASSES, 1)
    assert dro_loss(z, labels, moved, 0 * radii) <= dro_loss(z, labels, centroids, radii) + 1e-12


@given(seed=seeds)
def test_a_learned_radius_can_only_shrink(seed):
    z, y, _, centroids = batch(seed)
    radii = torch.rand(CLASSES).double().requires_grad_()
    dro_loss(z, y, centroids, radii).backward()
    assert (radii.grad >= -1e-12).all()


@given(seed=seeds)
def test_pcl_tends_to_the_hardest_negative(seed):
    z, y, _, v = batch(seed)
    e, proxies = normalize(z), normalize(v)
    gaps = [max([*(proxies @ e[i]), *(e[y != y[i]] @ e[i])]) - proxies[y[i]] @ e[i] for i in range(len(y))]
    assert (pcl_loss(z, y, v, scale=1e6) / 1e6).item() == pytest.approx(sum(gaps).item() / len(y), abs=1e-5)


def test_no_positive_pair_gives_zero():
    z, _, d, _ = batch(0)
    assert supcon_loss(z, torch.arange(10)) == 0
    assert alignment_loss(z, d, d) == 0


def test_released_pcl_on_the_authors_example():
    e = tensor([[1.0, 0, 0], [0.6, 0.8, 0], [0, 0.6, 0.8], [-0.6, 0, 0.8], [0.8, 0.6, 0]])
    y, v = tensor([2, 0, 1, 1, 0]), tensor([[0.0, 1, 0], [0, 0, 1], [1, 0, 0]])
    assert released_pcl_loss(e, y, v).item() == pytest.approx(0.3312219, abs=1e-7)
    assert pcl_loss(e, y, v).item() == pytest.approx(0.7060537, abs=1e-7)


@given(seed=seeds)
def test_released_dro_lists_matches_by_class_and_margins_in_batch_order(seed):
    z, y, _, centroids = batch(seed)
    margins = torch.randn(CLASSES).double()
    logits = -torch.cdist(centroids, z)
    for k, j in enumerate(sorted(range(len(y)), key=lambda j: y[j])):
        logits[y[j], j] -= margins[y[k]]
    expected = torch.stack([-logits[c].log_softmax(0)[y == c].mean() for c in y.unique()]).mean()
    assert released_dro_loss(z, y, centroids, margins).item() == pytest.approx(expected.item())
    y = y.sort().values
    assert released_dro_loss(z, y, centroids, margins).item() == pytest.approx(
        dro_loss(z, y, centroids, margins / 2).item()
    )


@given(seed=seeds)
def test_coral_equals_a_loop_over_pairs_of_domains(seed):
    z, _, d, _ = batch(seed)
    domains = [z[d == k] for k in range(3) if (d == k).sum() > 1]
    gaps = [
        (a.mean(0) - b.mean(0)).square().mean() + (a.T.cov() - b.T.cov()).square().mean()
        for a, b in combinations(domains, 2)
    ]
    assert coral_loss(z, d, 3).item() == pytest.approx(float(sum(gaps)) / max(1, len(gaps)))
