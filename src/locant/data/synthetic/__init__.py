"""Corpora that are generated from a seed."""

from locant.data.synthetic import diagnostics as diagnostics  # registers the built-in generators
