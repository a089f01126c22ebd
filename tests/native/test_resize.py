"""The native resize against NumPy's and Pillow's, and its YUYV against OpenCV's."""

import numpy as np
import pytest
from support.resize_cases import as_rgb, resize_case

from convloom.native.images import resized
from convloom.native.library import find_library
from convloom.vision.preprocess import Preprocess


@pytest.mark.parametrize("first", range(0, 1200, 200))
def test_pixels_are_equal(first):
    for seed in range(first, first + 200):
        steps, kind, image = resize_case(seed)
        (found, at), (expected, where) = (
            resized(find_library(), steps, image, kind),
            steps.pixels(as_rgb(image, kind)),
        )
        assert at == where, seed
        np.testing.assert_array_equal(found, expected, f"seed {seed}: {steps}", strict=True)


def test_every_colour_of_yuyv_is_opencvs():
    u, v, y = np.indices((256, 256, 256), np.uint8)
    chroma = np.where(y % 2, v, u)
    image = np.stack([y, chroma], axis=-1).reshape(4096, 4096, 2)
    found, _ = resized(find_library(), Preprocess((4096, 4096)), image, "yuyv")
    assert (found == as_rgb(image, "yuyv")).all()


def test_views_of_an_array_give_what_their_copies_do():
    image = np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint8)
    grey, steps = np.broadcast_to(image[:1, :, :1], image.shape), Preprocess((16, 24))
    for view in (image[::-1], image[:, ::2], image[..., ::-1], image.transpose(1, 0, 2), grey):
        assert (resized(find_library(), steps, view)[0] == steps.pixels(view)[0]).all()
