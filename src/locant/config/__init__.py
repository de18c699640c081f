"""A run's settings. A new key is one declaration, in its section's file under schema/."""
