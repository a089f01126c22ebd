"""Trains an imported network on the user's photos. Most modules here need PyTorch."""
