"""Differences between systems, with the noise of seeds and of examples."""
