"""The step and the loop, which know only a task."""
