"""Variants by seeds."""
