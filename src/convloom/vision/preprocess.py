"""From an image to a network's input, and from the input's coordinates back to the image's."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from convloom.errors import UsageError
from convloom.vision.images import ImageLike, Pixels, read_image
from convloom.vision.resize import resize_antialiased, resize_bicubic, resize_bilinear

RESIZES = ("stretch", "crop", "letterbox", "line")
_INTERPOLATIONS = {
    "bilinear": resize_bilinear,
    "bicubic": resize_bicubic,
    "antialiased": resize_antialiased,
}


@dataclass(frozen=True)
class Placement:
    """Where an image lies in a network's input. Each pair is rows, then columns."""

    image: tuple[int, int]
    input: tuple[int, int]
    resized: tuple[int, int]
    offset: tuple[int, int]
    """The resized image's corner in the input: negative for a crop, positive for a letterbox."""

    def to_image(self, xyxy: NDArray[np.float64]) -> NDArray[np.float64]:
        """Boxes in the input's pixels as boxes in the image's, cut to its edges."""
        points = self.points_to_image(xyxy.reshape(-1, 2))
        return points.clip(0, self.image[::-1]).reshape(xyxy.shape)

    def points_to_image(self, xy: NDArray[np.float64]) -> NDArray[np.float64]:
        """The same for x and y along the last axis, which may then lie outside the image."""
        image, resized, offset = (pair[::-1] for pair in (self.image, self.resized, self.offset))
        mapped: NDArray[np.float64] = (xy - offset) * image / resized
        return mapped


@dataclass(frozen=True)
class Preprocess:
    """How an image becomes the input tensor: resize, order the channels, subtract, divide."""

    size: tuple[int, int] = (224, 224)
    """Height and width."""
    mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    """In 0-255 units and the model's channel order. A model for grey images has one value."""
    std: tuple[float, ...] = (1.0, 1.0, 1.0)
    bgr: bool = False
    resize: str = "stretch"
    interpolation: str = "bilinear"
    crop_fraction: float = 1.0
    """The share of the image's tighter side that a crop keeps."""
    fill: int = 128
    """The level of a letterbox's bars: the byte nearest to Darknet's 0.5."""
    channels_last: bool = False
    round_sides: bool = False
    """Whether the resized image's free side is rounded to the nearest pixel, and not down."""
    centred: bool = True
    """Whether a letterbox has bars on both sides. YOLOX's are at the right or the bottom."""

    def __post_init__(self) -> None:
        if self.resize not in RESIZES:
            raise UsageError(f"--resize is one of {', '.join(RESIZES)}, not {self.resize!r}")
        if self.interpolation not in _INTERPOLATIONS:
            raise UsageError(f"there is no interpolation {self.interpolation!r}")
        if len(self.mean) not in (1, 3) or len(self.std) != len(self.mean):
            raise UsageError("--mean and --std each take one value, or one for each channel")
        if not all(math.isfinite(value) for value in self.mean):
            raise UsageError(f"--mean must be finite, not {self.mean}")
        if not all(0 < value < math.inf for value in self.std):
            raise UsageError(f"--std divides the pixels, so it must be above 0, not {self.std}")
        if not (0 < self.crop_fraction <= 1 and 0 <= self.fill <= 255):
            raise UsageError(f"cannot crop to {self.crop_fraction} and fill with {self.fill}")

    def pixels(self, image: ImageLike) -> tuple[Pixels, Placement]:
        """The image at the input's size and in its channel order, and where it lies there."""
        rgb = read_image(image)
        placement = self._place(rgb.shape[0], rgb.shape[1])
        rows, columns = (
            range(max(0, -offset), min(resized, side - offset))
            for side, resized, offset in zip(
                self.size, placement.resized, placement.offset, strict=True
            )
        )
        visible = _INTERPOLATIONS[self.interpolation](rgb, placement.resized, rows, columns)
        top, left = (max(0, offset) for offset in placement.offset)
        canvas = np.full((*self.size, 3), self.fill, np.uint8)
        canvas[top : top + len(rows), left : left + len(columns)] = visible
        if len(self.mean) == 1:
            return np.array(Image.fromarray(canvas).convert("L"))[:, :, None], placement
        return (canvas[:, :, ::-1].copy() if self.bgr else canvas), placement

    def tensor(self, pixels: Pixels) -> NDArray[np.float32]:
        """The float input, with a batch of one, for what `pixels` returned."""
        mean, std = np.array(self.mean, np.float32), np.array(self.std, np.float32)
        scaled = (pixels.astype(np.float32) - mean) / std
        laid_out = scaled if self.channels_last else scaled.transpose(2, 0, 1)
        return np.ascontiguousarray(laid_out[None], np.float32)

    def __str__(self) -> str:
        mean, std = (",".join(f"{v:g}" for v in values) for values in (self.mean, self.std))
        order = "grey" if len(self.mean) == 1 else "BGR" if self.bgr else "RGB"
        return (
            f"{self.resize} to {self.size[0]}x{self.size[1]} ({self.interpolation}), "
            f"{order}, mean {mean}, std {std}"
        )

    @property
    def frame(self) -> tuple[int, int]:
        """What the resized image covers or fits in: more than the input, for a crop."""
        rows, columns = self.size
        if self.resize == "crop":
            return int(rows / self.crop_fraction), int(columns / self.crop_fraction)
        return rows, columns

    def _place(self, height: int, width: int) -> Placement:
        resized = rows, columns = self.frame
        if self.resize == "line":  # As high as the input, at its left, and squeezed if too long.
            resized = (rows, min(columns, math.ceil(rows * (width / height))))
            return Placement((height, width), self.size, resized, (0, 0))
        if self.resize != "stretch":
            if (rows * width > columns * height) == (self.resize == "crop"):
                resized = (rows, self._side(width * rows, height))
            else:
                resized = (self._side(height * columns, width), columns)
        if self.resize == "letterbox" and not self.centred:
            return Placement((height, width), self.size, resized, (0, 0))
        # Halves round as in the libraries that train each way: torchvision crops, Darknet pads.
        top, left = (
            (side - filled) // 2 if filled <= side else round((side - filled) / 2)
            for side, filled in zip(self.size, resized, strict=True)
        )
        return Placement((height, width), self.size, resized, (top, left))

    def _side(self, product: int, divisor: int) -> int:
        return max(1, round(product / divisor) if self.round_sides else product // divisor)


PRESETS = {
    "imagenet": Preprocess(
        mean=(123.675, 116.28, 103.53),
        std=(58.395, 57.12, 57.375),
        resize="crop",
        interpolation="bicubic",
        crop_fraction=0.875,
    ),
    "darknet": Preprocess(size=(416, 416), std=(255.0, 255.0, 255.0)),
    "ultralytics": Preprocess(
        size=(640, 640), std=(255.0, 255.0, 255.0), resize="letterbox", fill=114, round_sides=True
    ),
}
"""Each takes its `size` from the model, with `dataclasses.replace`."""

ULTRALYTICS_CROP = Preprocess(
    std=(255.0, 255.0, 255.0), resize="crop", interpolation="antialiased", fill=114
)
"""What the preset `ultralytics` means for a classifier, which is trained on centre crops."""

PADDLE_LINE = Preprocess(
    size=(48, 320), mean=(127.5, 127.5, 127.5), std=(127.5, 127.5, 127.5), bgr=True, resize="line"
)
"""What PaddleOCR's recognisers take. They are trained with zeros after the line, or nearly 128."""
