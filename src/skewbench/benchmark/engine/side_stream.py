"""Computes a small network's kernel gradients on a second CUDA stream."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from skewbench.benchmark.engine.machine import wants_experimental


class SideWork:
    """A second CUDA stream, and the tensors that must live until it has caught up."""

    def __init__(self) -> None:
        self.stream = torch.cuda.Stream()
        self.in_use: list[Tensor] = []


class OverlappingConvolution(nn.Conv2d):
    """Within `overlapping`, its kernel's gradient is computed beside the rest of the backward pass.

    Nothing but the optimiser waits for that gradient, and a CIFAR network's kernels leave most of a GPU idle.
    """

    side: SideWork | None = None

    def forward(self, input: Tensor) -> Tensor:
        if self.side is None or not self.weight.requires_grad:
            return super().forward(input)
        dtype = torch.get_autocast_dtype("cuda") if torch.is_autocast_enabled("cuda") else input.dtype
        output: Tensor = _Overlapped.apply(input.to(dtype), self.weight, self)
        return output


class _Overlapped(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, layer: OverlappingConvolution) -> Tensor:
        kernel = weight.to(x.dtype)
        ctx.save_for_backward(x, kernel)
        ctx.layer = layer
        return nn.functional.conv2d(x, kernel, None, layer.stride, layer.padding)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, None, None]:
        layer, side = ctx.layer, ctx.layer.side
        tensors = gradients[0], *ctx.saved_tensors

        def gradient(of: int) -> Tensor:
            geometry = layer.stride, layer.padding, layer.dilation, False, (0, 0), layer.groups
            wanted = [of == 0, of == 1, False]
            result: Tensor = torch.ops.aten.convolution_backward(*tensors, None, *geometry, wanted)[of]
            return result

        side.in_use += tensors
        side.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side.stream):
            layer.weight.grad = torch.empty_like(layer.weight).copy_(gradient(of=1))
        return gradient(of=0) if ctx.needs_input_grad[0] else None, None, None


@contextmanager
def overlapping(network: nn.Module, side: SideWork) -> Iterator[None]:
    """Around one forward and backward pass; at its end the gradients are ready."""
    layers = [layer for layer in network.modules() if isinstance(layer, OverlappingConvolution)]
    for layer in layers:
        layer.side = side if wants_experimental() else None
    try:
        yield
    finally:
        for layer in layers:
            layer.side = None
        if side.in_use:
            torch.cuda.current_stream().wait_stream(side.stream)
            side.in_use.clear()
