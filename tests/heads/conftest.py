import pytest
from support.predictions import assert_same_json

from convloom.native.frames import NativeFrames


@pytest.fixture(autouse=True)
def both_decodings_agree(monkeypatch):
    """Whatever a test here decodes on the native runtime, the head's own NumPy decodes too."""
    native = NativeFrames.decode

    def decode(frames, placement, limits):
        found = native(frames, placement, limits)
        expected = frames._head.predict(frames.outputs(), placement, limits)
        assert_same_json(found.to_json(), expected.to_json())
        return found

    monkeypatch.setattr(NativeFrames, "decode", decode)
