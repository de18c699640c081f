"""Whole networks: encoder-decoders, decoders, encoders and the Vision Transformer."""
