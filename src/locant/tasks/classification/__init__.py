"""Labelling or rating text."""
