"""The accelerator, in Amaranth, generated from `Accelerator` parameters."""
