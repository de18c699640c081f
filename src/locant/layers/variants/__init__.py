"""What can stand in for a part of the plain Transformer."""
