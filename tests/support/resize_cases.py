"""Images and pre-processings that reach every path of the native resize."""

import cv2
import numpy as np

from convloom.vision.preprocess import RESIZES, Preprocess

_SLIVERS = (1, 1), (2, 700), (900, 4), (3, 60_000), (40_000, 2)


def as_rgb(image, kind):
    if kind == "yuyv":
        return cv2.cvtColor(image, cv2.COLOR_YUV2RGB_YUYV)
    return image[..., ::-1] if kind == "bgr" else image


def resize_case(seed):
    """A pre-processing, the name of a format, and pixels in it whose rows have a gap."""
    random = np.random.default_rng(seed)
    channels = 1 if seed % 5 == 0 else 3
    steps = Preprocess(
        size=tuple(random.integers(1, 70, 2).tolist()),
        mean=(0.0,) * channels,
        std=(1.0,) * channels,
        resize=RESIZES[random.integers(4)],
        interpolation=("bilinear", "bilinear", "bicubic", "antialiased")[random.integers(4)],
        crop_fraction=random.choice([1, 0.875, 0.3]),
        fill=int(random.integers(256)),
        **{name: bool(random.integers(2)) for name in ("bgr", "round_sides", "centred")},
    )
    height, width = random.integers(1, 200, 2).tolist()
    if seed % 7 == 0:
        height, width = _SLIVERS[random.integers(len(_SLIVERS))]
    elif seed % 7 < 3:
        height, width = (side * int(random.choice([1, 2, 2, 3, 4, 4, 6])) for side in steps.size)
    kind = ("rgb", "bgr", "yuyv")[seed % 3]
    width += width % 2 * (kind == "yuyv")
    whole = random.integers(
        0, 256, (height, width + seed % 4, 2 if kind == "yuyv" else 3), np.uint8
    )
    return steps, kind, whole[:, :width]
