"""Sharing one KV cache: a request starts only when its prompt and its reply fit beside those running."""
