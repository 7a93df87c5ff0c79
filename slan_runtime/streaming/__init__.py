"""The streaming engine: one stay, rescored from the step that a new measurement changes."""
