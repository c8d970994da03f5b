"""Elbowroom keeps coding agents alive on a small context window.

A request goes through these phases, which `pipeline/loop.py` calls in order:

    accept → place → shape → admit → send → check → decide → commit
               ↑                                      │
               └──────────── another attempt ─────────┘

Shaping makes an attempt, which is the exact request to send. The server's answer grows a draft of the reply,
which lasts across attempts. A pure function then looks at the results and the checks' verdicts, and says
whether to answer or to try again. What was learned is stored at the end.

These packages talk to the outside:

    commands      the command line
    gateway       the client's side: keys, bodies, endpoints and keep-alives
    pipeline      the loop and its phases
    conversation  recognising a conversation, and what is remembered about each
    upstream      the server's side: routes, kinds of server, discovery and failover
    status        the log, the metrics, the report and the status page
    recording     each turn on disk, if the user asks for that
    settings      every setting

These only decide. They are synchronous and know no socket:

    history       a conversation as entries and steps, whatever its API
    dialects      the three APIs: a request as a history, and a reply as events
    budget        token counts, limits and the reserve
    compactor     choosing a cut, and applying it
    reply         the draft, what is passed on or held back, and the checks
    recovery      what an error means, the repairs, and the store of lessons
    param_filter  the rules for rejected parameters
    admission     the scheduler of one KV cache
    cache_misses  why a server read a prompt again

docs/architecture.md follows one request through them.
"""
