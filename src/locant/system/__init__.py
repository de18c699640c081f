"""The operating system: files, locks, the terminal and devices."""
