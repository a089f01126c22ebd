"""Files for other people's tools: a Vivado design, and programs for a C driver."""
