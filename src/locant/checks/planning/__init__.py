"""Estimates a run's cost on GPUs by compiling its update, on a machine that need have none."""
