"""Boxes for agent frameworks. Each module imports its framework, which lockrun itself does not need."""
