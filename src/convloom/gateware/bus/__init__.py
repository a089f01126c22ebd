"""The AXI masters: bursts, their addresses, and striping over two ports."""
