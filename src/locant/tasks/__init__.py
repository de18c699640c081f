"""For each job: its batches, loss, predictions and metrics."""
