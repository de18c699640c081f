"""Scores of saved outputs. A new one is a `Metric` here, which a task's description lists."""
