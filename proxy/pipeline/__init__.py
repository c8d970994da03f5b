"""The way of a request. `loop.py` names the phases in order, and holds the one replay loop.

attempt   the frozen values that pass between the phases
placement chooses a server, which may be of the route's `fallback`
shaping   makes an attempt on its `terms`, with `capping` for its reply and
fitting   for its `prompt`, which counts what the compactor and `planning` decide
sending   admits it, sends it, and relays the reply to the `caller`
decision  says what comes next, with `cures` for a rejection, after its `examination`
commit    stores the counts, and `learning` the lessons
outcome   describes it all, for the header, the log and the metrics
"""
