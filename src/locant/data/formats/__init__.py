"""The one reading layer: files as people have them, and never a line out of place."""
