"""The scheduler for one server's KV cache. It decides which request starts when, and which reply is paused.

It has no clock and no socket: `pipeline/admit/` brings it the time and the server's answers.

    claim       what one request holds of the slots and the cache
    pool        the queue, and the rules for starting and pausing
    cache_kind  whether the server's slots share one cache
    recency     whose prompt is probably cached, and whether displaced prompts are restored or lost
"""
