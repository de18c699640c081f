"""Alternatives to the parts of the plain Transformer, which the config chooses among."""
