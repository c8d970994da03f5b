"""The way of a request. `loop.py` names the phases in order, and holds the one loop.

attempt   the frozen values that pass between the phases
placement chooses a server, which may be of the route's `fallback`; `moving` and `outages` choose another
shaping   makes an attempt on its `terms`, with `capping` for its reply, any `suffix`, and
fitting   for its `prompt`, which counts what the compactor and `planning` decide
admitting waits for room in the server's cache
sending   sends it, and feeds the answer to the reply, which the `caller` gets
checking  looks the reply over, as far as its `mending` goes
decision  says what comes next: `retries` for a reply, `rejections` for an error, `resuming` after a pause
commit    stores the counts, and `learning` the lessons
outcome   describes it all, for the header, the log and the metrics
"""
