"""MIRO (Cha et al., ECCV 2022)."""

from collections.abc import Sequence
from copy import deepcopy
from functools import partial
from math import expm1, log

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, softplus

from skewbench.methods.base import Context, Inputs, Method, Network, Objective, Stage, Train
from skewbench.methods.losses import full_precision

LEAST_VARIANCE = 1e-5
FIRST_B = log(expm1(0.1 - LEAST_VARIANCE))


@full_precision
def level_penalty(maps: Tensor, frozen_maps: Tensor, b: Tensor) -> Tensor:
    """b [C] sets each channel's variance. The maps are [B, C, H, W], or a transformer's [B, N, C]."""
    variance = softplus(b.view(-1, 1, 1) if maps.ndim == 4 else b) + LEAST_VARIANCE
    return ((maps - frozen_maps).square() / variance + variance.log()).mean() / 2


class StayNearStart(Objective):
    def __init__(self, context: Context, weight: float) -> None:
        super().__init__(context)
        self.weight = weight
        self.maps: list[Tensor] = []

    def attach_network(self, network: Network) -> None:
        if not network.blocks:
            raise ValueError("MIRO finds no blocks in this backbone to compare")
        self.b = nn.ParameterList(torch.full((width,), FIRST_B) for width in network.widths.values())
        frozen = deepcopy(network).requires_grad_(False).eval()
        self.run_frozen = frozen.__call__  # Not a submodule: it never changes, so no checkpoint needs it.
        for block in (*network.blocks.values(), *frozen.blocks.values()):
            block.register_forward_hook(lambda block, inputs, maps: self.maps.append(maps))

    def training_loss(self, network: Network, inputs: Inputs) -> Tensor:
        _, logits = network(inputs.images)
        self.run_frozen(inputs.images)
        penalties = list(map(level_penalty, self.maps[: len(self.b)], self.maps[len(self.b) :], self.b))
        self.maps.clear()
        return cross_entropy(logits, inputs.labels) + self.weight * torch.stack(penalties).sum()


class Miro(Method):
    """Cross-entropy, with every level kept near the pretrained backbone's (Cha et al., 2022)."""

    task_needs = ("images", "blocks")
    search_ranges = {"weight": {"choice": [0.001, 0.01, 0.1, 1]}}
    weight: NonNegativeFloat = 0.1

    def stages(self) -> Sequence[Stage]:
        return [Train(partial(StayNearStart, weight=self.weight), lr_factors={"objective": 10})]
