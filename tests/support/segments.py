"""Segments that are assembled by hand, for tests that must not depend on the compiler."""

import numpy as np

from convloom.contract.isa import STREAM_ALIGNMENT_BYTES, Load, Region, Store, Unit, encode
from convloom.contract.segment import LayerSummary, Port, Segment, Stream


def assemble(layers, inputs=(), outputs=(), constants=b"", nodes=()):
    """`layers` maps each layer's name to its instructions by unit. Constants lie at word 0."""

    def padded(content):
        return content + bytes(-len(content) % STREAM_ALIGNMENT_BYTES)

    def size(ports):
        return max((port.offset_bytes + port.layout.size_bytes for port in ports), default=0)

    image, streams = padded(constants), []
    for unit in Unit:
        listed = [each for layer in layers.values() for each in layer.get(unit, ())]
        streams.append(Stream(len(image), len(listed)))
        image += padded(b"".join(map(encode, listed)))
    ends = np.cumsum([[len(layer.get(unit, ())) for unit in Unit] for layer in layers.values()], 0)
    summaries = tuple(
        LayerSummary(name, "copy", 1000, "by hand", tuple(end))
        for name, end in zip(layers, ends.tolist(), strict=True)
    )
    program = np.frombuffer(image, np.uint8).copy()
    sizes = size(inputs), size(outputs), 0
    return Segment(tuple(nodes), program, tuple(streams), inputs, outputs, *sizes, summaries)


def copy_segment(layout, source="x", target="y", layers=2):
    """Copies a map through the activation buffer, an equal part in each layer."""
    words = layout.size_bytes // layout.word_bytes // layers
    steps = {}
    for index in range(layers):
        part = {"dram": index * words, "chip": index * words, "words": words}
        steps[f"part{index}"] = {
            Unit.LOAD: [Load(region=Region.INPUT, after_store=index, **part)],
            Unit.STORE: [Store(region=Region.OUTPUT, after_load=index + 1, **part)],
        }
    return assemble(steps, (Port(source, 0, layout),), (Port(target, 0, layout),), nodes=[target])
