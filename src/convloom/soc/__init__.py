"""A LiteX SoC around the accelerator: its gateware, its firmware, and the PC's link to it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from convloom.contract.hardware import Board
    from convloom.files import PathLike

__all__ = ["add_convloom"]


def add_convloom(soc: Any, board: PathLike | Board, origin: int | None = None) -> None:
    """Adds a board's accelerator to a LiteX SoC that has LiteDRAM, as `soc.convloom`.

    Its registers become the region `convloom`, at `origin` or wherever LiteX has room.
    """
    from convloom.boards import load_board
    from convloom.gateware.cached import design_path
    from convloom.soc.design import require_litex

    require_litex()
    from convloom.soc.gateware.core import attach

    described = load_board(board)
    attach(soc, described.accelerator, origin)
    soc.platform.add_source(str(design_path(described).absolute()), copy=True)
