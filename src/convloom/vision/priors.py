"""Files of an SSD's prior boxes."""

from __future__ import annotations

import io
import math
import re
from tokenize import TokenError

import numpy as np

from convloom.errors import FileError
from convloom.files import PathLike, read_bytes, read_text
from convloom.limits import TEXT_BYTES
from convloom.vision.boxes import Floats
from convloom.vision.labels import parse_numbers
from convloom.vision.tables import Priors

_CURE = "Give a row for each prior: centre x, centre y, width and height, in fractions of the input"
_VARIANCES = re.compile(r"^[ \t]*variances?\b\s*[=:]?(.*)$", re.IGNORECASE | re.MULTILINE)
_ENOUGH_TO_TELL_CORNERS = 32
_FARTHEST_CENTRE = 2.0
"""In fractions of the input. Beyond this, the priors are in pixels."""


def read_priors(path: PathLike, size: tuple[int, int]) -> Priors:
    """The priors in a `.npy` or a text file, as fractions of an input of `size`.

    They may be centres with sizes, or corners, in fractions or in pixels.
    """
    content = read_bytes(path, TEXT_BYTES)
    variances = list(Priors.variances)
    try:
        if content.startswith(np.lib.format.MAGIC_PREFIX):
            values = _array(content)
        else:
            text = re.sub(r"#.*", "", read_text(path))
            if stated := _VARIANCES.search(text):
                variances = parse_numbers(stated[1])
            values = np.array(parse_numbers(_VARIANCES.sub("", text)))
    except (ValueError, TypeError, SyntaxError, TokenError, RecursionError) as error:
        raise FileError(f"{path} is not a list of priors ({error!s:.80}). {_CURE}") from error
    if len(variances) == 4 and variances[::2] == variances[1::2]:
        variances = variances[::2]
    if len(variances) != 2 or not all(0 < value < math.inf for value in variances):
        raise FileError(f"{path}: the variances are two positive numbers, such as 0.1, 0.2")
    if not values.size or values.size % 4 or (values.ndim > 1 and values.shape[-1] != 4):
        raise FileError(f"{path} holds {'x'.join(map(str, values.shape))} numbers. {_CURE}")
    rows = values.reshape(-1, 4)
    if not (np.abs(rows) < np.finfo(np.float32).max).all():
        raise FileError(f"{path} holds numbers that are not finite. {_CURE}")
    rows = _as_centres(rows)
    if (flat := np.flatnonzero(rows[:, 2:].min(axis=1) <= 0)).size:
        raise FileError(f"{path}: prior {flat[0] + 1} has no positive width and height. {_CURE}")
    if rows[:, :2].max() > _FARTHEST_CENTRE:
        rows = rows / (size[::-1] * 2)
    return Priors(rows.astype(np.float32), (variances[0], variances[1]))


def _as_centres(rows: Floats) -> Floats:
    """Priors cover the input, so that some centre exceeds its size, unless these are corners."""
    low, high = rows[:, :2], rows[:, 2:]
    if len(rows) < _ENOUGH_TO_TELL_CORNERS or (high <= low).any():
        return rows
    return np.concatenate([(low + high) / 2, high - low], axis=1)


def _array(content: bytes) -> Floats:
    """`np.load`, but for its allocating whatever the header asks for."""
    file, npy = io.BytesIO(content), np.lib.format
    old = npy.read_magic(file) == (1, 0)
    shape, fortran, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
    if dtype.kind not in "fiu":
        raise ValueError(f"it holds {dtype}")
    values = np.frombuffer(file.read(), dtype).reshape(shape, order="F" if fortran else "C")
    return values.astype(np.float64)
