"""Compile a trained CNN for an open, generated FPGA accelerator."""
