"""Operators, a family to a module."""
