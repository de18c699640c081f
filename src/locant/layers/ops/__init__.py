"""Tuned operations, each beside the plain formula that it equals."""
