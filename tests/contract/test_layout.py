import numpy as np
import pytest
from support.integer_networks import TINY, NetworkBuilder

from convloom.contract.arithmetic import COEFFICIENTS
from convloom.contract.layout import MapLayout, pack_coefficients, unpack_coefficients
from convloom.contract.packing import pack_weights, unpack_weights
from convloom.errors import DeviceError


@pytest.mark.parametrize("channels, bits, pixels", [(3, 8, True), (3, 8, False), (19, 16, False)])
def test_a_map_survives_packing(channels, bits, pixels):
    values = NetworkBuilder(0, (channels, 5, 7), bits).values["x"]
    layout = MapLayout(channels, 5, 7, bits, 8, pixels)
    np.testing.assert_array_equal(layout.unpack(layout.pack(values)), values, strict=True)


def test_a_folded_map_has_neighbouring_pixels_in_one_word():
    values, layout = (
        np.arange(1, 13, dtype=np.int8).reshape(1, 3, 1, 4),
        MapLayout(3, 1, 4, 8, 8, fold=2),
    )
    assert layout.pack(values).tobytes().hex(" ", 8) == "0105090002060a00 03070b0004080c00"
    np.testing.assert_array_equal(layout.unpack(layout.pack(values)), values, strict=True)


def test_literal_layouts():
    values = np.array([0x1234, -2], np.int16).reshape(1, 2, 1, 1)
    assert MapLayout(2, 1, 1, 16, 4).pack(values).tobytes().hex(" ", 4) == "12ff0000 b47e8080"
    image = np.array([[[1, 2, 3], [4, 5, 255]]], np.uint8)
    signed = (image.astype(int) - 128).astype(np.int8).transpose(2, 0, 1)[None]
    assert MapLayout(3, 1, 2, 8, 8, pixels=True).pack(signed).tolist() == [1, 2, 3, 4, 5, 255, 0, 0]


def test_coefficients_survive_packing():
    stage = NetworkBuilder(1, (1, 1, 1)).stage(203, 1 << 20)
    blocks = [
        unpack_coefficients(p, TINY.accelerator) for p in pack_coefficients(stage, TINY.accelerator)
    ]
    for coefficient in COEFFICIENTS:
        found = np.concatenate([block[coefficient.name] for block in blocks])
        assert found.tolist() == [*getattr(stage, coefficient.name), 0, 0, 0, 0, 0]


@pytest.mark.parametrize("word_bytes", [8, 16, 32])
@pytest.mark.parametrize("density", [0, 0.1, 0.5, 1])
def test_weights_survive_packing(word_bytes, density):
    random = np.random.default_rng(word_bytes)
    words = random.integers(1, 256, (40, word_bytes), np.uint8)
    words *= random.random(words.shape) < density
    packed = pack_weights(words)
    np.testing.assert_array_equal(unpack_weights(packed, 5), words)
    with pytest.raises(DeviceError, match="not 4 whole blocks"):
        unpack_weights(packed, 4)


def test_a_literal_packed_block():
    words = np.zeros((8, 8), np.uint8)
    words[0, 1], words[7, 7] = 0xAA, 0xBB
    assert pack_weights(words).tobytes().hex(" ", 8) == "0200000000000080 aabb000000000000"
