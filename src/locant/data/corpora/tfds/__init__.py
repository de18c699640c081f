"""Corpora from tensorflow-datasets, which is loaded only when one is named."""
