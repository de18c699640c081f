"""Published corpora: where each is stored, and how it is downloaded."""
