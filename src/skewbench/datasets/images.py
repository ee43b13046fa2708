"""From a file's bytes to RGB pixels."""

import io

import numpy as np
from PIL import Image, ImageOps

from skewbench.datasets.catalogue import Decoding

JPEG_START, JPEG_END = b"\xff\xd8", b"\xff\xd9"


def decode(content: bytes, decoding: Decoding, *, small: bool = False) -> Image.Image:
    """`small` lets a JPEG come out at an eighth of its size: enough to learn that it decodes."""
    if decoding == "domainbed" and content.startswith(JPEG_START):
        # DomainBed loads a truncated JPEG as far as it goes. Pillow's switch for that supplies this
        # marker, but holds for the whole process and would hide damage in other datasets.
        content += JPEG_END
    with Image.open(io.BytesIO(content)) as image:
        if small:
            image.draft(None, (1, 1))
        return image.convert("RGB") if decoding == "domainbed" else _as_shown(image)


def _as_shown(image: Image.Image) -> Image.Image:
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        image = _eight_bit(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _eight_bit(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns a 16-bit image white."""
    values = np.asarray(image)
    white = 1 if image.mode == "F" else 65535
    if not 0 <= values.min() <= values.max() <= white:
        raise ValueError(f"its values run from {values.min()} to {values.max()}, outside 0 to {white}")
    return Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))
