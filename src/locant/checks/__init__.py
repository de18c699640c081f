"""Checks of a position scheme, of the devices at hand, and of a run's cost on GPUs."""
