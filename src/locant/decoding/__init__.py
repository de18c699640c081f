"""Generates text from a model: the searches, the cached decoder step, and batching by length."""
