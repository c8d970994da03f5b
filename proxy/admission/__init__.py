"""Sharing one KV cache: which request starts when. Nothing here has a clock or a socket.

`claim` says what a request needs, `forecast` whether it fits beside those that are running, `recency` whose
prompt is in the cache, and `pool` keeps the queue.
"""
