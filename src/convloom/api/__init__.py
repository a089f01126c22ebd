"""What `convloom` exports: `load`, `compile`, `Model` and `Session`."""
