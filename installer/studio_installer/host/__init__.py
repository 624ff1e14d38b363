"""What machine is this: one module for each source, one Host value out."""
