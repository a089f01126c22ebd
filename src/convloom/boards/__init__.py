"""Board files, and synthesis of the accelerator that they describe."""

from convloom.boards.description import builtin_boards, load_board

__all__ = ["builtin_boards", "load_board"]
