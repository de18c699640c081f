"""The tasks. Each defines its model, batches, loss, predictions and metrics."""
