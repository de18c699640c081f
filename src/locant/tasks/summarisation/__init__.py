"""Summarisation."""
