"""Readers for every file format. Each gives the file's text exactly, or refuses it by line."""
