"""Global placement: pieces repel like charges, and their nets pull them together.

The method is ePlace's (Lu and others, 2015), with a field for each resource as in elfPlace (Li, Lin
and Pan, 2019). The sites are the opposite charges, so holes in the part stay empty.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from convloom.boards.xc7.placement import EDGE, Placement
from convloom.boards.xc7.sites import Kind

Array = NDArray[Any]

_BIN = 2.0
_MOMENTUM, _STEP = 0.9, 0.5
_GROWTH = 1.015
_SPREAD_ENOUGH = 0.08
_FIRST_PUSH = {Kind.SLICE: 0.1, Kind.DSP: 0.4, Kind.RAM: 0.4}
"""The first repulsion, as a share of the nets' pull. DSPs and RAMs lead, and logic follows."""
# For each resource: how full its sites may be, and over what distance its density is averaged.
_LUTS, _FLIP_FLOPS, _MEMORY, _BLOCKS = (0.8, 1.0), (0.8, 1.0), (0.7, 2.0), (1.0, 2.5)


class _Field:
    """One resource's density. Fillers, which have no nets, take up what the design leaves free."""

    def __init__(
        self,
        size: Array,
        sites: Array,
        members: Array,
        charges: Array,
        limits: tuple[float, float],
        random: np.random.Generator,
    ) -> None:
        self.members, self.weight, self.overflow = members, 0.0, 1.0
        self._shape = tuple((size / _BIN).astype(int) + 2)
        fullness = max(limits[0], min(1.0, 1.04 * charges.sum() / len(sites)))
        spare = max(0.0, fullness * len(sites) - charges.sum())
        chosen = random.choice(len(sites), int(spare), replace=False)
        self._fillers = sites[chosen] + random.normal(0, 0.3, (len(chosen), 2))
        self._velocity, self._size = np.zeros_like(self._fillers), size
        self._charges = charges
        self._cosines, self._sines, waves = [], [], []
        for bins in self._shape:
            wave = np.pi * np.arange(bins) / bins
            angles = np.outer(wave, np.arange(bins) + 0.5)
            scale = np.sqrt(np.where(wave, 2, 1) / bins)[:, None]
            self._cosines.append(scale * np.cos(angles))
            self._sines.append(scale * np.sin(angles) * wave[:, None] / _BIN)
            waves.append(wave / _BIN)
        squares = np.add.outer(waves[0] ** 2, waves[1] ** 2)
        self._blur = np.exp(-squares * limits[1] ** 2 / 2)
        self._potential = np.divide(1, squares, out=np.zeros_like(squares), where=squares > 0)
        self._supply = self._spectrum(self._corners(sites), fullness)
        self._mean = fullness * len(sites) / size.prod()

    def _corners(self, points: Array) -> tuple[Array, Array]:
        """The four bins around each point, and its share of each."""
        low, part = np.divmod(np.clip(points, 0, self._size) / _BIN, 1)
        (x, y), rows = part.T, self._shape[1]
        first = (low[:, 0] * rows + low[:, 1]).astype(np.intp)
        bins = first + np.array([[0], [1], [rows], [rows + 1]])
        return bins, np.stack([(1 - x) * (1 - y), (1 - x) * y, x * (1 - y), x * y])

    def _spectrum(self, corners: tuple[Array, Array], charges: Any) -> Array:
        bins, shares = corners
        density = np.bincount(bins.ravel(), (shares * charges).ravel(), int(np.prod(self._shape)))
        across, up = self._cosines
        spectrum: Array = across @ density.reshape(self._shape) @ up.T * self._blur / _BIN**2
        return spectrum

    def push(self, positions: Array) -> tuple[Array, Array]:
        """The force on each member, and how stiffly that changes. The fillers take their step."""
        own, fillers = self._corners(positions[self.members]), self._corners(self._fillers)
        (across, up), (across_sines, up_sines) = self._cosines, self._sines
        demand = self._spectrum(own, self._charges)
        excess = across.T @ (demand - self._supply) @ up
        self.overflow = float(np.maximum(excess, 0).sum() * _BIN**2 / self._charges.sum())
        total = demand + self._spectrum(fillers, 1.0)
        potential = (total - self._supply) * self._potential
        stiffness = np.maximum(across.T @ total @ up, self._mean)
        maps = across_sines.T @ potential @ up, across.T @ potential @ up_sines, stiffness

        def sample(bins: Array, shares: Array) -> Array:
            return np.stack([(each.ravel()[bins] * shares).sum(axis=0) for each in maps], axis=1)

        at_fillers = sample(*fillers)
        self._velocity = 0.5 * self._velocity + _STEP * at_fillers[:, :2] / at_fillers[:, 2:]
        self._fillers = np.clip(self._fillers + self._velocity, 0, self._size)
        at_members = sample(*own) * self._charges[:, None]
        return at_members[:, :2], at_members[:, 2]


class Spreader:
    """Moves the pieces that have no site yet. A chain moves as one."""

    def __init__(self, placement: Placement) -> None:
        self._placement, random = placement, np.random.default_rng(0)
        pieces, sites = placement.pieces, placement.sites
        self._size = sites.position.max(axis=0).astype(float)
        in_slices = sites.kind == Kind.SLICE
        # Flip-flops keep those with other controls from their slice. A set of controls needs as
        # many quarters as it has LUTs or bypasses, whichever is more. Its pieces share that need.
        controls = pieces["controls"]
        luts, bypasses = pieces["size"] * (controls > 0), pieces["bypasses"]
        totals = np.array([np.bincount(controls, each) for each in (luts, bypasses)])
        shares = totals.max(axis=0) / np.maximum(totals.sum(axis=0), 1)
        clocked = (luts + bypasses) * shares[controls]
        self._fields: list[tuple[Kind, _Field]] = []
        for kind, amounts, where, limits in (
            (Kind.SLICE, pieces["size"], in_slices, _LUTS),
            (Kind.SLICE, clocked, in_slices, _FLIP_FLOPS),
            (Kind.SLICE, pieces["size"] * (pieces["write_enable"] > 0), sites.has_memory, _MEMORY),
            (Kind.DSP, pieces["size"], sites.kind == Kind.DSP, _BLOCKS),
            (Kind.RAM, pieces["size"], sites.kind == Kind.RAM, _BLOCKS),
        ):
            members = np.flatnonzero((pieces["kind"] == kind) & (amounts > 0))
            if len(members):
                supply, charges = sites.position[where > 0], amounts[members] / 4
                field = _Field(self._size, supply, members, charges, limits, random)
                self._fields.append((kind, field))

        self._chain = np.cumsum(pieces["below"] == 0) - 1
        pitch = np.where(pieces["kind"] == Kind.DSP, 2.5, 1.0)
        self._offsets = np.outer(pitch * (pieces["below"] - pieces["above"]) / 2, (0, 1))
        middle = sites.position[in_slices].mean(axis=0)
        self._centres = middle + random.normal(0, 1, (self._chain[-1] + 1, 2))
        self._velocity = np.zeros_like(self._centres)
        placement.positions[:] = self._centres[self._chain] + self._offsets

        self._starts, self._counts = placement.net_starts[:-1], np.diff(placement.net_starts)
        self._pins = placement.net_pieces.astype(np.intp)
        # A net of many pins is longer than half its perimeter.
        self._net_weights = np.maximum(1, 0.45 * np.sqrt(self._counts)).astype(np.float32)
        self._degrees = np.bincount(self._pins, minlength=len(pieces))
        self.edges = np.zeros(0, EDGE)

    def overflow(self) -> float:
        """The largest share of the logic's demands that lies where there is no room for it."""
        return max(field.overflow for kind, field in self._fields if kind == Kind.SLICE)

    def _pull(self, smoothing: float) -> tuple[Array, Array]:
        """The nets' force on each piece, from a log-sum-exp of their bounds, and its stiffness."""
        positions, count = self._placement.positions, len(self._degrees)
        starts, ends, weights = self.edges["from"], self.edges["to"], self.edges["weight"]
        force = np.zeros((count, 2))
        for axis in (0, 1):
            along = np.ascontiguousarray(positions[:, axis]) / np.float32(smoothing)
            at_pins, pulls = along[self._pins], np.zeros(len(self._pins), np.float32)
            middles = np.add.reduceat(at_pins, self._starts) / self._counts.astype(np.float32)
            rising = np.exp(np.clip(at_pins - np.repeat(middles, self._counts), -80, 80))
            for sign, terms in ((-1, rising), (1, 1 / rising)):
                shares = sign * self._net_weights / np.add.reduceat(terms, self._starts)
                pulls += terms * np.repeat(shares, self._counts)
            tension = weights * np.tanh((along[ends] - along[starts]) / 2)
            force[:, axis] = np.bincount(self._pins, pulls, count)
            force[:, axis] += np.bincount(starts, tension, count) - np.bincount(
                ends, tension, count
            )
        degrees = self._degrees + np.bincount(starts, weights, count)
        return force, (degrees + np.bincount(ends, weights, count)) / smoothing

    def step(self) -> None:
        """One step of descent, after which crowded resources repel more strongly."""
        placement = self._placement
        is_free = placement.site_of < 0
        force, stiffness = self._pull(0.4 * 20 ** self.overflow())
        pulls = np.abs(force).sum(axis=1)
        for kind, field in self._fields:
            if is_free[field.members[0]]:
                push, resistance = field.push(placement.positions)
                if not field.weight:
                    balance = (pulls[field.members].sum() + 1) / (np.abs(push).sum() + 1e-9)
                    field.weight = _FIRST_PUSH[kind] * balance
                field.weight *= _GROWTH if field.overflow > _SPREAD_ENOUGH else 1
                force[field.members] += field.weight * push
                stiffness[field.members] += field.weight * resistance
        steps = np.stack([np.bincount(self._chain, force[:, axis]) for axis in (0, 1)], axis=1)
        steps *= _STEP / (np.bincount(self._chain, stiffness)[:, None] + 1e-9)
        self._velocity = _MOMENTUM * self._velocity + steps
        self._centres = np.clip(self._centres + self._velocity, 0, self._size)
        ahead = (self._centres + _MOMENTUM * self._velocity)[self._chain] + self._offsets
        np.copyto(placement.positions, ahead, where=is_free[:, None], casting="same_kind")
