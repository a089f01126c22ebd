"""The SoC's Migen modules. Importing one needs the extra `litex`."""
