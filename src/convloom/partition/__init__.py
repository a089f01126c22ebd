"""Divides a graph between the accelerator and the host, by what a design can run."""

from convloom.partition.attention import Origin
from convloom.partition.needs import ACCELERATED
from convloom.partition.placement import (
    Partition,
    in_fewest_segments,
    is_layer,
    partition,
    segment_nodes,
)

__all__ = [
    "ACCELERATED",
    "Origin",
    "Partition",
    "in_fewest_segments",
    "is_layer",
    "partition",
    "segment_nodes",
]
