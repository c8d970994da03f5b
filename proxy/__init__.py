"""Elbowroom keeps coding agents alive on a small context window.

A request goes this way, and `pipeline/loop.py` names the phases in this order:

    accept → route → repair → filter → budget → compact → admit → send → relay → learn
                        ↑                                          │
                        └─────────── diagnose ←── rejected ────────┘

These packages decide. They are synchronous and know no socket:

    history       a conversation as entries and steps, whatever its dialect; repair
    dialects      the wire formats: JSON in, a history out, and edits back into that JSON
    budget        reserve, counting, calibration
    compactor     what to cut, the note that stands for it, remembered cuts
    param_filter  rules for rejected parameters
    diagnosis     what an upstream's error means
    admission     sharing one KV cache

These do:

    gateway       the client's side: access, the body, the endpoints
    pipeline      the phases, the replay loop, keep-alives
    upstream      the server's side: routes, discovery, counting, relay
    status        logs, metrics and the status page
"""
