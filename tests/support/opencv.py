"""Holds `convloom.dnn`'s results against OpenCV's: types, shapes and values."""

import numpy as np


def assert_same(ours, theirs, tolerance=0.0):
    assert type(ours) is type(theirs)
    if isinstance(theirs, tuple):
        assert len(ours) == len(theirs)
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair, tolerance)
    elif isinstance(theirs, np.ndarray | float):
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        tolerance *= theirs.dtype.kind == "f"
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)
    else:
        assert ours == theirs


def forward(net, blob, *names):
    net.setInput(blob)
    return net.forward(*names)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).random(shape, np.float32)
