"""A CIFAR ResNet's convolutions as one chain, in which each applies the BatchNorm and ReLU before it.

The first convolution is the stem. After it, every two are a block, with a shortcut around them.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from skewbench.benchmark.networks.kernels.build import CHANNELS, Kernels
from skewbench.benchmark.networks.kernels.calls import Pass, Rows, convolve, convolve_backward
from skewbench.benchmark.networks.statistics import Norm

# As in torch, a run that diverges gets its NaNs without a warning.
quietly = np.errstate(all="ignore")


@dataclass(frozen=True)
class Chain:
    kernels: Kernels
    layers: Sequence[tuple[nn.Conv2d, Norm]]
    again: Callable[[Tensor, Sequence[Tensor]], Tensor]
    """The same maps from images and parameters, in torch's operations, which have second derivatives."""

    def __call__(self, images: Tensor) -> Tensor:
        parameters = [each for first, norm in self.layers for each in (first.weight, norm.weight, norm.bias)]
        if torch.is_grad_enabled() and any(parameter.requires_grad for parameter in parameters):
            maps: Tensor = _Differentiable.apply(self, images, *parameters)
            return maps
        return self.forward(images, None)

    @quietly
    def forward(self, images: Tensor, tape: list[Tensor | None] | None) -> Tensor:
        """`tape` gains each layer's `Pass`, and then its norm's mean, scale, shift and inverse deviation."""
        padding = 0, min(CHANNELS)[0] - images.shape[1]
        source = pad(images.permute(0, 2, 3, 1), padding).contiguous()
        rows = shortcut = block_input = None
        for number, (convolution, norm) in enumerate(self.layers):
            weight = convolution.weight if number else pad(convolution.weight, (0, 0, 0, 0, *padding))
            done, mean, variance = convolve(
                self.kernels, source, rows, shortcut, weight, keep_input=number % 2 == 1
            )
            source = done.output
            mean, variance = _statistics(norm, mean, variance, count=source.numel() // len(weight))
            inverse = (variance + norm.eps) ** -0.5
            rows = _tensor([mean, _array(norm.weight) * inverse, _array(norm.bias), inverse])
            shortcut = None if block_input is None else _shortcut(block_input, source)
            block_input = done.input
            if tape is not None:
                tape += [*done, rows]
        assert rows is not None and shortcut is not None
        return (source - rows[0]).mul_(rows[1]).add_(rows[2]).add_(shortcut).relu_().permute(0, 3, 1, 2)

    def backward(self, gradient: Tensor, tape: Sequence[Any], live: Sequence[bool]) -> Iterator[Tensor]:
        """The parameters' gradients, last first. `gradient` is that of the last BatchNorm's result."""
        *_, output, rows = tape
        sums = _array(torch.stack([gradient.sum((0, 1, 2)), (gradient * (output - rows[0])).sum((0, 1, 2))]))
        each = len(tape) // len(self.layers)
        for number, (convolution, _) in reversed(list(enumerate(self.layers))):
            *fields, rows = tape[number * each : (number + 1) * each]
            done, (mean, scale, _, inverse) = Pass(*fields), _array(rows)
            yield _tensor(sums[0])
            yield _tensor(sums[1] * inverse)
            # Where BatchNorm used the batch's statistics, the gradient flows through them too.
            shift, slope = -live[number] * scale * sums / (gradient.numel() // len(scale))
            slopes = _tensor([scale, mean, slope * inverse**2, shift])
            if done.input is None:
                block_gradient, bypass = gradient, None
            else:
                bypass = _shortcut_backward(block_gradient, done.input)
            weight_gradient, gradient, sums = convolve_backward(self.kernels, done, gradient, slopes, bypass)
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
    @quietly
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        chain, wanted = ctx.chain, ctx.needs_input_grad[2:]
        images, maps, *rest = ctx.saved_tensors
        parameters, tape = rest[: len(wanted)], rest[len(wanted) :]
        if not torch.is_grad_enabled():
            gated = torch.ops.aten.threshold_backward(
                gradient.permute(0, 2, 3, 1), maps.permute(0, 2, 3, 1), 0
            )
            return None, None, *reversed(list(chain.backward(gated.contiguous(), tape, ctx.live)))
        if ctx.live != [norm.training for _, norm in chain.layers]:
            raise RuntimeError("the network changed its mode between a pass and its second derivative")
        trained = [parameter for parameter in parameters if parameter.requires_grad]
        found = iter(
            torch.autograd.grad(chain.again(images, parameters), trained, gradient, create_graph=True)
        )
        return None, None, *(next(found) if each else None for each in wanted)


def _array(tensor: Tensor | None) -> Rows:
    """It shares the tensor's memory."""
    assert tensor is not None
    return tensor.detach().numpy()


def _tensor(rows: Rows | Sequence[Rows]) -> Tensor:
    return torch.from_numpy(np.array(rows, np.float32))


def _statistics(norm: Norm, mean: Rows, variance: Rows, count: int) -> tuple[Rows, Rows]:
    """Those that the layer normalises with. In training, it updates its running ones as torch does."""
    running_mean, running_variance = _array(norm.running_mean), _array(norm.running_var)
    if not norm.training:
        return running_mean, running_variance
    batches = _array(norm.num_batches_tracked)
    batches += 1
    momentum = 1 / batches if norm.momentum is None else norm.momentum
    running_mean += momentum * (mean - running_mean)
    running_variance += momentum * (variance * count / (count - 1) - running_variance)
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
