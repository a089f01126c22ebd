"""Properties of the gateware's blocks, and what hands them to SymbiYosys."""
