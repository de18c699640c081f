"""Published checkpoints, loaded into our own layers."""
