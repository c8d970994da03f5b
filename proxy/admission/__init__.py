"""Sharing one KV cache: which request starts when, and which reply is paused. Nothing here has a clock or a
socket.

`claim` says what a request holds, `cache_kind` whether the server's slots share their cache, `recency` whose
prompt is in it, and `pool` keeps the queue.
"""
