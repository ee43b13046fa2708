"""One convolution's two passes in winograd.c, which describes their tensors."""

import ctypes
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

_G = torch.tensor([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]).double() / 24
FILTER_TRANSFORM = torch.kron(_G, _G).float()
"""G g G' as one matrix, from a filter's 9 numbers to its 36."""


class Layer(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_long) for name in ("images", "height", "width", "inputs", "outputs", "stride")),
        *((name, ctypes.c_void_p) for name in ("source", "norm", "shortcut", "input", "filters", "output")),
        *((name, ctypes.c_void_p) for name in ("sums", "gradient", "slopes", "bypass")),
        *((name, ctypes.c_void_p) for name in ("filter_gradient", "norm_gradient")),
    )


class Pass(NamedTuple):
    """What a convolution read and wrote. Images are N x H x W x C."""

    source: Tensor
    norm: Tensor | None
    input: Tensor | None
    filters: Tensor
    output: Tensor


def convolve(
    library: ctypes.CDLL,
    source: Tensor,
    norm: Tensor | None,
    shortcut: Tensor | None,
    weight: Tensor,
    stride: int,
    keep_input: bool,
) -> tuple[Pass, Tensor, Tensor]:
    """With the mean and the biased variance of each output channel, in float64."""
    (images, height, width, inputs), outputs = source.shape, len(weight)
    filters = (FILTER_TRANSFORM @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(36, inputs, outputs)
    output = source.new_empty(images, (height - 1) // stride + 1, (width - 1) // stride + 1, outputs)
    done = Pass(source, norm, torch.empty_like(source) if keep_input else None, filters, output)
    sums = torch.zeros(2, outputs, dtype=torch.float64)
    _call(library.forward, done, stride, shortcut=shortcut, sums=sums)
    offset, squares = sums / (output.numel() // outputs)
    return done, output[0, 0, 0] + offset, (squares - offset.square()).clamp_min(0)


def convolve_backward(
    library: ctypes.CDLL, done: Pass, stride: int, gradient: Tensor, slopes: Tensor, bypass: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """The weight's gradient, then that of the norm before the convolution, and its sums."""
    _, inputs, outputs = done.filters.shape
    filter_gradient, norm_gradient = torch.zeros_like(done.filters), torch.empty_like(done.source)
    sums = torch.zeros(2, inputs, dtype=torch.float64)
    given = {"filters": done.filters.mT.contiguous(), "gradient": gradient, "slopes": slopes, "bypass": bypass}
    results = {"filter_gradient": filter_gradient, "norm_gradient": norm_gradient, "sums": sums}
    _call(library.backward, done, stride, **given, **results)
    weight_gradient = (FILTER_TRANSFORM.T @ filter_gradient.view(36, -1)).view(3, 3, inputs, outputs)
    return weight_gradient.permute(3, 2, 0, 1), norm_gradient, sums


def _call(function: Callable[[Any], int], done: Pass, stride: int, **others: Tensor | None) -> None:
    tensors = {name: tensor for name, tensor in (done._asdict() | others).items() if tensor is not None}
    assert all(tensor.is_contiguous() for tensor in tensors.values())
    addresses = {name: tensor.data_ptr() for name, tensor in tensors.items()}
    if not function(ctypes.byref(Layer(*done.source.shape, done.output.shape[3], stride, **addresses))):
        raise MemoryError("there is no memory left for a convolution")
