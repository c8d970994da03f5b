"""Showing what was done: logs, metrics and the status page. None holds prompt text."""
