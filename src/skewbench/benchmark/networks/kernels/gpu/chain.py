"""The chain on a GPU, in three kernels for each layer and direction.

A CIFAR network's kernels take microseconds each, so their number matters more than their arithmetic.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from skewbench.benchmark.networks.kernels.chain import Chain, shortcut_backward, shortcut_of
from skewbench.benchmark.networks.kernels.gpu.check import convolutions_work
from skewbench.benchmark.networks.kernels.gpu.convolution import convolve, input_gradient, weight_gradient
from skewbench.benchmark.networks.kernels.gpu.norms import (
    activate,
    finish_statistics,
    finish_sums,
    norm_gradient,
)

LEAST_CHANNELS = 16
MOST_PIXELS = 2**25
"""In a batch. A launch has at most 65,535 programs along its second axis, and offsets have 32 bits."""


@dataclass(frozen=True)
class GpuChain(Chain):
    dtype: torch.dtype = torch.bfloat16

    def can_run(self, images: Tensor) -> bool:
        count, _, height, width = images.shape
        return count * height * width <= MOST_PIXELS and convolutions_work(
            images.device, height, width, self.dtype
        )

    def forward(self, images: Tensor, tape: list[Tensor | None] | None) -> Tensor:
        """`tape` gains each layer's input, weight and output, and its norm's factors."""
        if counters := [norm.get_buffer("num_batches_tracked") for _, norm in self.layers if norm.training]:
            torch._foreach_add_(counters, 1)
        source = images.new_zeros(len(images), *images.shape[2:], LEAST_CHANNELS, dtype=self.dtype)
        source[..., : images.shape[1]] = images.permute(0, 2, 3, 1)
        block_input = None
        for number, (weight, (_, norm)) in enumerate(zip(self._weights(), self.layers, strict=True)):
            raw, sums = convolve(source, weight)
            factors = finish_statistics(sums, norm, count=raw.numel() // len(weight))
            if tape is not None:
                tape += [source, weight, raw, factors]
            shortcut = None if block_input is None else shortcut_of(block_input, raw)
            block_input = source if number % 2 else None
            source = activate(raw, factors, shortcut)
        return source.permute(0, 3, 1, 2)

    def backward(self, gradient: Tensor, tape: Sequence[Any], live: Sequence[bool]) -> list[Tensor]:
        passes = [tape[start : start + 4] for start in range(0, len(tape), 4)]
        *_, raw, factors = passes[-1]
        sums = torch.stack([gradient.float(), gradient * (raw - factors[3])]).sum((1, 2, 3))[..., None]
        found: list[Tensor] = []
        with _weight_gradients(gradient.device) as start_weight_gradient:
            for number, (source, weight, raw, factors) in reversed(list(enumerate(passes))):
                slopes, *own = finish_sums(sums, factors, raw.numel() // len(weight), live[number])
                before_norm = norm_gradient(gradient, raw, slopes)
                found = [start_weight_gradient(before_norm, source).permute(0, 3, 1, 2), *own, *found]
                if number % 2 == 0:
                    block_gradient, bypass = gradient, None
                else:
                    bypass = shortcut_backward(block_gradient, source)
                if number:
                    *_, raw, factors = passes[number - 1]
                    gradient, sums = input_gradient(before_norm, weight, source, bypass, raw, factors[3])
        return [found[0][:, : self.layers[0][0].in_channels], *found[1:]]

    def _weights(self) -> list[Tensor]:
        """Rounded all at once, and with the stem's inputs padded."""
        stem, *rest = (convolution.weight.detach().permute(0, 2, 3, 1) for convolution, _ in self.layers)
        weights = [pad(stem, (0, LEAST_CHANNELS - stem.shape[3])), *rest]
        rounded = torch.cat([weight.flatten() for weight in weights]).to(self.dtype)
        pieces = rounded.split([weight.numel() for weight in weights])
        return [piece.view(weight.shape) for piece, weight in zip(pieces, weights, strict=True)]


@contextmanager
def _weight_gradients(device: torch.device) -> Iterator[Callable[[Tensor, Tensor], Tensor]]:
    """On a second stream, since no layer waits for them. They are ready at the end of the block."""
    streams = torch.get_device_module(device)
    first, second, in_use = streams.current_stream(), _second_stream(device), []

    def start(gradient: Tensor, source: Tensor) -> Tensor:
        in_use.append(gradient)  # Or the first stream would reuse its memory.
        second.wait_stream(first)
        with streams.stream(second):
            return weight_gradient(gradient, source)

    try:
        yield start
    finally:
        first.wait_stream(second)


@cache
def _second_stream(device: torch.device) -> Any:
    return torch.get_device_module(device).Stream()
