"""The typed graph, its operators and their plain reference kernels."""
