"""Saying what was done: the header and the log line, metrics, and the status page. None holds prompt text."""
