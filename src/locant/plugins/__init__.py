"""Users' code: loading it, recording it, and noticing edits to it."""
