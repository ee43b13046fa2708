"""One convolution's two passes in winograd.c, which describes their tensors.

What has one number for each channel is in NumPy, whose small operations cost far less than torch's.
"""

import ctypes
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from skewbench.benchmark.networks.kernels.build import Kernels

Rows = NDArray[np.floating[Any]]


class Layer(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_long) for name in ("images", "height", "width")),
        *((name, ctypes.c_void_p) for name in ("source", "norm", "shortcut", "input", "weight", "output")),
        *((name, ctypes.c_void_p) for name in ("sums", "gradient", "slopes", "bypass")),
        *((name, ctypes.c_void_p) for name in ("weight_gradient", "norm_gradient")),
    )


class Pass(NamedTuple):
    """What a convolution read and wrote. Images are N x H x W x C, and the weight is as torch has it."""

    source: Tensor
    norm: Tensor | None
    input: Tensor | None
    weight: Tensor
    output: Tensor


def convolve(
    kernels: Kernels,
    source: Tensor,
    norm: Tensor | None,
    shortcut: Tensor | None,
    weight: Tensor,
    keep_input: bool,
) -> tuple[Pass, Rows, Rows]:
    """With each output channel's mean and biased variance. Doubling the channels means a stride of 2."""
    (images, height, width, inputs), outputs = source.shape, len(weight)
    stride = outputs // inputs
    output = source.new_empty(images, (height - 1) // stride + 1, (width - 1) // stride + 1, outputs)
    done = Pass(source, norm, torch.empty_like(source) if keep_input else None, weight, output)
    sums, filters = np.zeros((2, outputs)), weight.permute(2, 3, 1, 0).contiguous()
    _call(kernels[inputs, outputs].forward, done, sums, weight=filters, shortcut=shortcut)
    offset, squares = sums / (output.numel() // outputs)
    return done, output.numpy()[0, 0, 0] + offset, np.maximum(squares - offset**2, 0)


def convolve_backward(
    kernels: Kernels, done: Pass, gradient: Tensor, slopes: Tensor, bypass: Tensor | None
) -> tuple[Tensor, Tensor, Rows]:
    """The weight's gradient, then that of the norm before the convolution, and its sums."""
    outputs, inputs, *_ = done.weight.shape
    weight_gradient, norm_gradient = gradient.new_empty(3, 3, inputs, outputs), torch.empty_like(done.source)
    sums, filters = np.zeros((2, inputs)), done.weight.permute(2, 3, 0, 1).contiguous()
    given = {"weight": filters, "gradient": gradient, "slopes": slopes, "bypass": bypass}
    results = {"weight_gradient": weight_gradient, "norm_gradient": norm_gradient}
    _call(kernels[inputs, outputs].backward, done, sums, **given, **results)
    return weight_gradient.permute(3, 2, 0, 1), norm_gradient, sums


def _call(function: Callable[[Any], int], done: Pass, sums: Rows, **more: Tensor | None) -> None:
    tensors = {name: tensor for name, tensor in (done._asdict() | more).items() if tensor is not None}
    if not all(
        each.is_contiguous() and each.is_cpu and each.dtype == torch.float32 for each in tensors.values()
    ):
        raise TypeError("a float32 batch on the CPU needs float32 weights on the CPU")
    addresses = {name: tensor.data_ptr() for name, tensor in tensors.items()}
    layer = Layer(*done.source.shape[:3], sums=sums.ctypes.data, **addresses)
    if not function(ctypes.byref(layer)):
        raise MemoryError("there is no memory left for a convolution")
