"""A CIFAR ResNet's convolutions as one chain, in which each applies the BatchNorm and ReLU before it.

The first convolution is the stem. After it, every two are a block, with a shortcut around them.
"""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from skewbench.benchmark.networks.kernels.calls import Pass, convolve, convolve_backward

NARROWEST = 16
"""The images' three channels are padded to this."""


@dataclass(frozen=True)
class Chain:
    library: ctypes.CDLL
    layers: Sequence[tuple[nn.Conv2d, nn.BatchNorm2d]]
    again: Callable[[Tensor, Sequence[Tensor]], Tensor]
    """The same maps from images and parameters, in torch's operations, which have second derivatives."""

    def __call__(self, images: Tensor) -> Tensor:
        parameters = [each for first, norm in self.layers for each in (first.weight, norm.weight, norm.bias)]
        if torch.is_grad_enabled() and any(parameter.requires_grad for parameter in parameters):
            maps: Tensor = _Differentiable.apply(self, images, *parameters)  # type: ignore[no-untyped-call]
            return maps
        return self.forward(images, None)

    def forward(self, images: Tensor, tape: list[Tensor | None] | None) -> Tensor:
        """`tape` gains each layer's `Pass`, and its norm's rows and inverse deviation."""
        padding = 0, NARROWEST - images.shape[1]
        source = pad(images.permute(0, 2, 3, 1), padding).contiguous()
        rows = shortcut = block_input = None
        for number, (convolution, norm) in enumerate(self.layers):
            weight = convolution.weight if number else pad(convolution.weight, (0, 0, 0, 0, *padding))
            done, *statistics = convolve(
                self.library, source, rows, shortcut, weight, convolution.stride[0], keep_input=number % 2 == 1
            )
            source = done.output
            mean, variance = _statistics(norm, *statistics, count=source.numel() // len(weight))
            inverse = (variance + norm.eps).rsqrt()
            rows = torch.stack([mean, norm.weight * inverse, norm.bias]).float()
            shortcut = None if block_input is None else _shortcut(block_input, source)
            block_input = done.input
            if tape is not None:
                tape += [*done, rows, inverse]
        assert rows is not None and shortcut is not None
        return (source - rows[0]).mul_(rows[1]).add_(rows[2]).add_(shortcut).relu_().permute(0, 3, 1, 2)

    def backward(self, gradient: Tensor, tape: Sequence[Any], live: Sequence[bool]) -> Iterator[Tensor]:
        """The parameters' gradients, last first. `gradient` is that of the last BatchNorm's result."""
        *_, output, rows, _ = tape
        sums = torch.stack([gradient.sum((0, 1, 2)), (gradient * (output - rows[0])).sum((0, 1, 2))]).double()
        bypass, each = None, len(tape) // len(self.layers)
        for number, (convolution, _) in reversed(list(enumerate(self.layers))):
            *fields, (mean, scale, _), inverse = tape[number * each : (number + 1) * each]
            done = Pass(*fields)
            yield sums[0].float()
            yield (sums[1] * inverse).float()
            # Where BatchNorm used the batch's statistics, the gradient flows through them too.
            shift, slope = -live[number] * scale * sums / (gradient.numel() // len(scale))
            slopes = torch.stack([scale, mean, slope * inverse.square(), shift]).float()
            if done.input is None:
                block_gradient, bypass = gradient, None
            else:
                bypass = _shortcut_backward(block_gradient, done.input)
            weight_gradient, gradient, sums = convolve_backward(
                self.library, done, convolution.stride[0], gradient, slopes, bypass
            )
            yield weight_gradient[:, : convolution.in_channels]


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, chain: Chain, images: Tensor, *parameters: Tensor) -> Tensor:
        tape: list[Tensor | None] = []
        maps = chain.forward(images, tape)
        ctx.chain, ctx.live = chain, [norm.training for _, norm in chain.layers]
        ctx.save_for_backward(images, maps, *parameters, *tape)
        return maps

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        chain, wanted = ctx.chain, ctx.needs_input_grad[2:]
        images, maps, *rest = ctx.saved_tensors
        parameters, tape = rest[: len(wanted)], rest[len(wanted) :]
        if torch.is_grad_enabled():
            if ctx.live != [norm.training for _, norm in chain.layers]:
                raise RuntimeError("the network changed its mode between a pass and its second derivative")
            trained = [parameter for parameter in parameters if parameter.requires_grad]
            found = iter(torch.autograd.grad(chain.again(images, parameters), trained, gradient, create_graph=True))
            return None, None, *(next(found) if each else None for each in wanted)
        gradient = torch.ops.aten.threshold_backward(gradient, maps, 0).permute(0, 2, 3, 1).contiguous()
        return None, None, *reversed(list(chain.backward(gradient, tape, ctx.live)))


def _statistics(norm: nn.BatchNorm2d, mean: Tensor, variance: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Those that the layer normalises with. In training, it updates its running ones as torch does."""
    assert norm.running_mean is not None and norm.running_var is not None
    if not norm.training:
        return norm.running_mean, norm.running_var
    assert norm.num_batches_tracked is not None
    norm.num_batches_tracked.add_(1)
    momentum = 1 / int(norm.num_batches_tracked) if norm.momentum is None else norm.momentum
    norm.running_mean.lerp_(mean.float(), momentum)
    norm.running_var.lerp_((variance * count / (count - 1)).float(), momentum)
    return mean, variance


def _shortcut(block_input: Tensor, output: Tensor) -> Tensor:
    added = (output.shape[3] - block_input.shape[3]) // 2
    return pad(block_input[:, ::2, ::2], (added, added)).contiguous() if added else block_input


def _shortcut_backward(gradient: Tensor, block_input: Tensor) -> Tensor:
    if not (added := (gradient.shape[3] - block_input.shape[3]) // 2):
        return gradient
    spread = torch.zeros_like(block_input)
    spread[:, ::2, ::2] = gradient[..., added:-added]
    return spread
