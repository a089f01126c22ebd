"""What the compiler, the runtime and the hardware agree on, each fact declared once."""
