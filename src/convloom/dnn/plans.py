"""A net made ready for one size of blob, one set of layers and one back end."""

from __future__ import annotations

import time
from collections import OrderedDict
from collections.abc import Mapping

from convloom.api.engines import open_engine
from convloom.api.frames import Frame, join, split
from convloom.api.host_engine import HostEngine
from convloom.api.input_range import InputRange
from convloom.api.model import Model
from convloom.backends import Options
from convloom.dnn.sources import Sides, Source
from convloom.errors import UsageError
from convloom.graph.core import Array
from convloom.runtime.program import Program

_MOST_PLANS = 16
"""Enough for an image pyramid."""
_MOST_WEIGHT_BYTES = 256 << 20


class Plan:
    """A network on its back end."""

    def __init__(self, network: Model | Program, options: Options) -> None:
        self.network, self.engine = network, open_engine(network, options)
        self._range = InputRange(network.graph) if isinstance(network, Program) else None
        self.seconds: dict[str, float] = {}
        """What each node took in the last batch, by the tensor that it makes."""

    def run(self, blobs: Mapping[str, Array]) -> Frame:
        """Every output, for a batch."""
        graph, results = self.network.graph, []
        for name, blob in blobs.items():
            shape = graph.inputs[name].shape
            if blob.shape != shape and (shape[:1] != (1,) or blob.shape[1:] != shape[1:]):
                raise UsageError(
                    f"the input {name!r} is {graph.inputs[name]}, and setInput was given a blob of "
                    f"{'x'.join(map(str, blob.shape))}: make one with blobFromImage"
                )
        self.seconds = dict.fromkeys(graph.producers, 0.0)
        compiled = isinstance(self.network, Program)
        for frame in split(graph, blobs, finite=compiled, integers=self.network.integer_inputs):
            if self._range is not None:
                self._range.check(frame)
            start = time.perf_counter()
            results.append(join([self.engine.run(frame)]))
            self._count(time.perf_counter() - start)
        return results[0] if len(results) == 1 else join(results)

    def _count(self, elapsed: float) -> None:
        """Adds a frame's time to `seconds`. What no node accounts for goes to the last one.

        On the accelerator the time is worked out from the cycles.
        """
        nodes, report = self.network.graph.nodes, self.engine.report
        by_name: Mapping[str, float] = {}
        if report is not None:
            elapsed = report.milliseconds / 1000
        elif isinstance(self.engine, HostEngine):
            by_name = self.engine.seconds
        for node in nodes:
            self.seconds[node.output] += by_name.get(node.name, 0.0)
        if nodes:
            self.seconds[nodes[-1].output] += max(0.0, elapsed - sum(by_name.values()))


class Plans:
    """The plans that were used last. Each holds a copy of the weights, so large nets keep few."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._room = min(max(2, _MOST_WEIGHT_BYTES // max(1, source.size_bytes)), _MOST_PLANS)
        self._plans: OrderedDict[object, Plan] = OrderedDict()

    def get(self, sides: Sides, tensors: tuple[str, ...], options: Options) -> Plan:
        """A plan whose outputs include the tensors."""
        key = sides, frozenset(tensors), options
        if key not in self._plans:
            self._plans[key] = Plan(self._source.network(sides, tensors), options)
        self._plans.move_to_end(key)
        if len(self._plans) > self._room:
            self._plans.popitem(last=False)[1].engine.close()
        return self._plans[key]

    def close(self) -> None:
        """Release every back end."""
        while self._plans:
            self._plans.popitem()[1].engine.close()
