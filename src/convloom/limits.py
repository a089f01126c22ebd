"""The largest inputs that are accepted. docs/limits.md gives the reason for each."""

from __future__ import annotations

FILE_BYTES = 2 << 30
"""A model, its weights, a program, or a COCO JSON."""
TEXT_BYTES = 64 << 20
"""Any other text file."""
NODES = 100_000
NESTING = 100
TENSOR_VALUES = 1 << 28
PHOTO_PIXELS = 250_000_000
