"""The GPU kernels in Triton's interpreter, in float32, against torch's in float64.

`test_gpu_kernels.py` runs this file in its own process, since Triton reads TRITON_INTERPRET as it loads.
"""

from functools import partial

import pytest
import torch

from skewbench.benchmark.networks import frozen_norms, resnet
from skewbench.benchmark.networks.kernels.gpu import chain, convolution, norms
from skewbench.benchmark.networks.statistics import live_norms, momentum
from tests.networks import assert_as_torch, first_order, fused_blocks, network, penalised


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    for module in (resnet, frozen_norms):
        monkeypatch.setattr(module, "fits_gpu_kernels", lambda values: values.dtype == torch.float32)
    in_float32 = partial(chain.GpuChain, dtype=torch.float32)
    in_float32.can_index = chain.GpuChain.can_index
    monkeypatch.setattr(chain, "GpuChain", in_float32)
    # So that small batches have several parts too.
    monkeypatch.setattr(convolution, "PIXELS_PER_PART", 256)
    monkeypatch.setattr(norms, "PARTS_AT_ONCE", 2)


def test_features_gradients_and_statistics_are_torchs():
    model = network(8)
    model[3].second.requires_grad_(False).eval()
    assert_as_torch(model, torch.randn(3, 3, 13, 10))


def test_a_cumulative_mean_of_the_statistics():
    @torch.no_grad()
    def two_batches(model, images):
        with momentum(live_norms(model), None):
            return model(images[:4]) + model(images[4:])

    model = network(8).eval()
    model[0].train()
    assert_as_torch(model, torch.randn(8, 3, 4, 4), two_batches)


@pytest.mark.parametrize(
    ("library", "depth", "work"),
    [("torchvision", 50, first_order), ("timm", 18, first_order), ("torchvision", 18, penalised)],
)
def test_fused_blocks_are_torchs(library, depth, work):
    blocks = fused_blocks(library, depth)
    side = 23 if library == "timm" else 4
    assert_as_torch(blocks, torch.randn(2, blocks[0].conv1.in_channels, side, side), work)


def test_blocks_whose_statistics_move_are_not_fused():
    assert_as_torch(fused_blocks("timm", 18).train(), torch.randn(2, 64, 4, 4), own=False)
