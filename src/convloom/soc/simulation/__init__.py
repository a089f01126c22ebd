"""The SoC under Verilator."""
