"""Using the model in a run folder."""
