"""The native runtime: a C library that runs a whole frame, and the lowering of networks to it.

`project` holds the library's sources, as `convloom export` writes them.
"""
