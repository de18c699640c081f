"""Named sets: where each lies, and how it is fetched."""
