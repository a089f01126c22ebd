"""Loads programs and runs them, with NumPy and Pillow alone."""
