"""What the user sees of the proxy's work: the log, the metrics, the report and the status page.

Nothing here holds prompt text or a key, except for `recorded_turns`, which checks who is asking.

When a request ends, the gateway tells `activity`. That has `request_events` put the request into sentences,
and keeps them in the conversation's `event_log`. `routes` serves the JSON, whose types are in `schema`:

    status.json           snapshot, with upstreams and phases
    report.json           report
    cuts/ID.json          cuts
    turns/ID/TURN.json    recorded_turns

The page itself is plain HTML and JavaScript, in `assets/`.
"""
