"""Metrics, each a function of counts that add up over examples."""
