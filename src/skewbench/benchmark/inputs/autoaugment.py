"""AutoAugment's CIFAR-10 policy (Cubuk et al., 2019) for a batch, as torchvision defines it, with grey fill.

A CUDA graph needs static shapes, so a GPU runs every operation on the whole batch. A CPU runs each on the
images that drew it.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from skewbench.benchmark.inputs.colour import to_grey
from skewbench.benchmark.inputs.crops import cutout, sample

GEOMETRIC = ("ShearY", "TranslateX", "TranslateY", "Rotate")
BLENDS = ("Brightness", "Color", "Contrast", "Sharpness")
OPERATION_DRAWS = 8
"""The operation's number, its magnitude, and the 2 × 3 map from output to input positions."""
AUTOAUGMENT_DRAWS = 2 + 2 * OPERATION_DRAWS
FILL = 128


def encode_operation(name: str, magnitude: float) -> list[float]:
    """Positions are (x, y) from the top left corner, except for a rotation, which is about the centre."""
    cos, sin = math.cos(math.radians(magnitude)), math.sin(math.radians(magnitude))
    maps: dict[str, list[float]] = {
        "ShearY": [1, 0, 0, magnitude, 1, 0],
        "TranslateX": [1, 0, -int(magnitude), 0, 1, 0],
        "TranslateY": [1, 0, 0, 0, 1, -int(magnitude)],
        "Rotate": [cos, -sin, 0, sin, cos, 0],
    }
    return [OPERATIONS.index(name), magnitude, *maps.get(name, [1, 0, 0, 0, 1, 0])]


def _magnitude(name: str, level: int, size: int) -> float:
    """The policy's ten levels divide each operation's range evenly."""
    if name == "Posterize":
        return 8 - round(level * 4 / 9)
    shift = 150 / 331 * size
    ends = {"ShearY": (0, 0.3), "TranslateX": (0, shift), "TranslateY": (0, shift), "Rotate": (0, 30)}
    ends |= dict.fromkeys(BLENDS, (0, 0.9)) | {"Solarize": (255, 0)}
    return float(torch.linspace(*ends[name], 10)[level])


@cache
def _policy(size: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """[25, 2] probabilities, and [25, 2, 2, OPERATION_DRAWS] operations with either sign."""
    from torchvision.transforms import AutoAugment, AutoAugmentPolicy

    policies = AutoAugment(AutoAugmentPolicy.CIFAR10).policies

    def both_signs(name: str, level: int | None) -> list[list[float]]:
        magnitude = 0.0 if level is None else _magnitude(name, level, size)
        opposite = -magnitude if name in (*GEOMETRIC, *BLENDS) else magnitude
        return [encode_operation(name, value) for value in (magnitude, opposite)]

    chances = [[chance for _, chance, _ in pair] for pair in policies]
    operations = [[both_signs(name, level) for name, _, level in pair] for pair in policies]
    return np.array(chances), np.array(operations)


def draw_autoaugment(rng: np.random.Generator, count: int, size: int) -> NDArray[np.float64]:
    """[count, AUTOAUGMENT_DRAWS]"""
    centres = rng.integers(size, size=(count, 2))
    chances, operations = _policy(size)
    pairs = rng.integers(len(chances), size=count)
    drawn = operations[pairs[:, None], np.arange(2), rng.integers(2, size=(count, 2))]
    drawn[rng.random((count, 2)) >= chances[pairs]] = encode_operation("Identity", 0)
    return np.column_stack([centres, drawn.reshape(count, -1)])


def autoaugment(pixels: Tensor, draws: Tensor) -> Tensor:
    """Two operations, then a Cutout of half the side. [B, H, W, 3] bytes in and out."""
    for operation in draws[:, 2:].split(OPERATION_DRAWS, dim=1):
        pixels = apply_operation(pixels, operation)
    return cutout(pixels, draws[:, 0].long(), draws[:, 1].long(), pixels.shape[1] // 2)


def apply_operation(pixels: Tensor, draws: Tensor) -> Tensor:
    """[B, H, W, 3] bytes in and out; draws [B, OPERATION_DRAWS]."""
    if not pixels.is_cpu:
        return apply_to_all(pixels, draws)
    result = pixels.clone()
    for number in map(int, draws[:, 0].unique().tolist()):
        name, chosen = OPERATIONS[number], (draws[:, 0] == number).nonzero()[:, 0]
        if name in GEOMETRIC:
            result[chosen] = _warp(pixels[chosen], draws[chosen])
        elif name in RECOLOURINGS:
            images = pixels[chosen].permute(0, 3, 1, 2).float()
            result[chosen] = _as_bytes(RECOLOURINGS[name](images, draws[chosen, 1, None, None, None]))
    return result


def apply_to_all(pixels: Tensor, draws: Tensor) -> Tensor:
    """The same result with static shapes: each image keeps that of the operation which it drew."""
    number, magnitude = draws.T[:2, :, None, None, None]
    result = images = _warp(pixels, draws).permute(0, 3, 1, 2).float()
    for name, recolour in RECOLOURINGS.items():
        result = torch.where(number == OPERATIONS.index(name), recolour(images, magnitude), result)
    return _as_bytes(result)


def _as_bytes(images: Tensor) -> Tensor:
    return images.clamp(0, 255).to(torch.uint8).permute(0, 2, 3, 1)


def _warp(pixels: Tensor, draws: Tensor) -> Tensor:
    size = pixels.shape[1]
    number, _, xx, xy, x0, yx, yy, y0 = draws.T[:, :, None, None]
    origin = (number == OPERATIONS.index("Rotate")) * (size / 2)
    centres = torch.arange(size, device=pixels.device) + 0.5
    x, y = centres - origin, centres[:, None] - origin
    columns, rows = xx * x + xy * y + x0 + origin, yx * x + yy * y + y0 + origin
    return sample(pixels, rows.floor().long(), columns.floor().long(), FILL)


def _blur(images: Tensor) -> Tensor:
    """PIL's smoothing kernel, which leaves the border as it is."""
    inner = images[:, :, 1:-1, 1:-1]
    smooth = ((9 * avg_pool2d(images, 3, stride=1) + 4 * inner) / 13).round()
    return images + pad(smooth - inner, (1, 1, 1, 1))


def _equalize(images: Tensor) -> Tensor:
    values = images.flatten(2).long()
    histogram = values.new_zeros(*values.shape[:2], 256).scatter_add_(2, values, torch.ones_like(values))
    step = (values.shape[2] - histogram.gather(2, values.amax(2, keepdim=True))) // 255
    table = ((histogram.cumsum(2) - histogram + step // 2) // step.clamp_min(1)).clamp_max(255)
    return torch.where(step > 0, table.gather(2, values), values).view(images.shape).float()


def _stretch(images: Tensor) -> Tensor:
    low, high = images.amin((2, 3), keepdim=True), images.amax((2, 3), keepdim=True)
    return torch.where(high > low, (images - low) * (255 / (high - low)), images)


def _away_from(other: Callable[[Tensor], Tensor]) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda images, magnitude: (1 + magnitude) * images - magnitude * other(images)


RECOLOURINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "Brightness": _away_from(torch.zeros_like),
    "Color": _away_from(lambda images: to_grey(images).floor()),
    "Contrast": _away_from(lambda images: to_grey(images).floor().mean((2, 3), keepdim=True)),
    "Sharpness": _away_from(_blur),
    "Posterize": lambda images, bits: (images / 2 ** (8 - bits)).floor() * 2 ** (8 - bits),
    "Solarize": lambda images, threshold: torch.where(images >= threshold, 255 - images, images),
    "AutoContrast": lambda images, _: _stretch(images),
    "Equalize": lambda images, _: _equalize(images),
    "Invert": lambda images, _: 255 - images,
}
OPERATIONS = ("Identity", *GEOMETRIC, *RECOLOURINGS)
