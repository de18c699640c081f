"""Scores and tables, from text and result files alone."""
