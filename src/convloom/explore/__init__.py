"""Searches the accelerator's parameters for one network and one part."""
