"""Readers for every file format. Each gives the exact text, or an error with the line number."""
