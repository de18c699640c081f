"""Figures of one trained model: its attention on an example, and its passkey retrieval."""
