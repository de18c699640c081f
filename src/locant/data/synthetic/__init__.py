"""Corpora that are generated from a seed."""
