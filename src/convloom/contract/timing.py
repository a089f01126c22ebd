"""How long the accelerator's steps take, as far as the compiler and the simulator need to know."""

SHORTEST_PASS_CYCLES = 5
"""An accumulator slot is written four cycles after it is read."""
