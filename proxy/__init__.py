"""Elbowroom keeps coding agents alive on a small context window.

A request goes this way, and `pipeline/loop.py` names the phases in this order:

    accept → place → shape → admit → send → decode → check → encode → commit
               ↑                                       │
               └──────────────── decide ←──────────────┘

Shaping returns a frozen attempt. Its answer grows a draft of the reply, which lasts across attempts. One pure
function looks at the attempts, their results and the checks' verdicts, and says whether to answer or to try
again. What was learned is stored at the end, for the requests that it holds for.

These packages decide. They are synchronous and know no socket:

    history       a conversation as entries and steps, whatever its dialect; repair
    dialects      the wire formats: a request as a history, and a reply as events
    budget        limits, reserve, counting, calibration
    compactor     what to cut or shorten, the markers for the gaps, remembered cuts
    param_filter  rules for rejected parameters
    diagnosis     what an upstream's error means
    repairs       the flaws for which a history is refused, and which repairs to try
    recovery      what has been learned, for whom and until when
    reply         the draft, what is passed on or held back, and the checks
    admission     sharing one KV cache
    misses        why a server read a prompt again

These do:

    gateway       the client's side: access, the body, the endpoints
    pipeline      the phases, the one loop, keep-alives
    upstream      the server's side: routes, servers, accounts, discovery, counting
    status        logs, metrics and the status page
    recording     each turn on disk, if the user asks for that
"""
