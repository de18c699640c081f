"""The Transformer's parts, from a dropout mask up to a stack of blocks."""
