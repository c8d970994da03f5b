"""Recognising which conversation a request belongs to, and what is remembered about each conversation."""
