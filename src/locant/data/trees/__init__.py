"""Dependency trees, and the parsers that give them."""
