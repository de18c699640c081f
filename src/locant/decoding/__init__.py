"""Searches over a step function, a model as that function, and batches of like length."""
