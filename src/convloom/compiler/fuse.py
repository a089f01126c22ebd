"""Chooses the chains of layers that run in strips. A *stage* is such a chain, or a single layer."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from convloom.compiler.loop_nests import Network, Tensor
from convloom.compiler.strips import Chain, Rows
from convloom.compiler.tile import Tiler
from convloom.contract.hardware import Board
from convloom.contract.timing import costs

Stage = Tiler | Chain

_LONGEST_CHAIN = 8
_WORTH_A_CHAIN = 0.98
_SMALL_SHARE = 8
"""A tensor that takes no more than one in this many words of the buffer may stay beside strips."""


class _Fusion:
    def __init__(
        self, network: Network, tilers: Sequence[Tiler], on_chip: set[Tensor], board: Board
    ) -> None:
        self.layers, self.on_chip, self.board = network.layers, on_chip, board
        self.links = [Rows(tiler.layers[0], tiler.effort) for tiler in tilers]
        self.ports = {tensor.root for tensor in (*network.inputs, *network.outputs)}
        self.ports.update(layer.weights for layer in self.layers if layer.weights)
        self.steps: dict[Tensor, list[int]] = defaultdict(list)
        for step, layer in enumerate(self.layers):
            for tensor in layer.tensors:
                self.steps[tensor.root].append(step)
        self.alive: list[list[Tensor]] = [[] for _ in self.layers]
        for root in (root for root in self.steps if root in on_chip):
            for step in range(self.steps[root][0], self.steps[root][-1] + 1):
                self.alive[step].append(root)

    def chain(self, span: range) -> Chain:
        roots = {t.root for step in span for t in self.layers[step].tensors} - self.ports
        inner = {
            root for root in roots if self.steps[root][0] in span and self.steps[root][-1] in span
        }
        return Chain(self.links[span.start : span.stop], inner, self.board)

    def cycles(self, chain: Chain, span: range) -> float | None:
        """With the tensors around it where they are, or with the large ones moved to DRAM."""
        size, word_bytes = (
            self.board.accelerator.activation_words,
            self.board.accelerator.word_bytes,
        )
        if not chain.fits(size):
            return None
        alive = {root for step in span for root in self.alive[step]} - chain.inner
        found = []
        for kept in (alive, {root for root in alive if root.chip_words * _SMALL_SHARE <= size}):
            room = size - sum(root.chip_words for root in kept)
            if cut := chain.best([root not in kept for root in chain.tensors], room):
                moved_bytes = sum(root.chip_words for root in alive - kept) * word_bytes
                found.append(cut.cycles + moved_bytes / costs.read_bytes_per_cycle(self.board) / 2)
        return min(found, default=None)

    def saves_traffic(self, span: range) -> bool:
        """Whether a tensor in DRAM is used by more than one of these layers."""
        uses = [{t.root for t in self.layers[step].tensors} - self.on_chip for step in span]
        return sum(map(len, uses)) > len(set().union(*uses))

    def follows(self, span: range) -> bool:
        """Whether the last of these layers shares a tensor with the others.

        Its weights must be whole before its first strip, so they cannot be among those.
        """
        before = {tensor.root for step in span[:-1] for tensor in self.layers[step].tensors}
        last = self.layers[span[-1]]
        return last.weights not in before and any(each.root in before for each in last.tensors)


def fuse(
    network: Network,
    tilers: Sequence[Tiler],
    cycles: Sequence[float],
    on_chip: set[Tensor],
    board: Board,
) -> list[Stage]:
    """The stages that cost least, given each single layer's `cycles` with these tensors on chip."""
    fusion = _Fusion(network, tilers, on_chip, board)
    # For each number of layers, the least cost of so many, and the last stage of that.
    best: list[tuple[float, Stage | None]] = [(0.0, None), *[(float("inf"), None)] * len(tilers)]

    def offer(start: int, stage: Stage, cost: float) -> None:
        stop, total = start + len(stage.layers), best[start][0] + cost
        if total < best[stop][0]:
            best[stop] = total, stage

    for start, tiler in enumerate(tilers):
        offer(start, tiler, cycles[start])
        for stop in range(start + 2, min(start + _LONGEST_CHAIN, len(tilers)) + 1):
            if not fusion.follows(span := range(start, stop)):
                break
            least = sum(link.least_cycles for link in fusion.links[start:stop])
            if least > _WORTH_A_CHAIN * sum(cycles[start:stop]) or not fusion.saves_traffic(span):
                continue
            chain = fusion.chain(span)
            if (cost := fusion.cycles(chain, span)) is None:
                break
            offer(start, chain, cost / _WORTH_A_CHAIN)
    stages, count = [], len(tilers)
    while stage := best[count][1]:
        stages.append(stage)
        count -= len(stage.layers)
    return stages[::-1]
