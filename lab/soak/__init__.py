"""A long run with faults mixed in, in which the proxy must not hang, leak or grow.

    upstream  a mock llama-server that misbehaves on demand
    client    sends one request, well or badly, and classifies how it ended
    traffic   the requests: agents, faults and floods, each with the ending that it must have
    command   the run and its checks

`interruptions` is a second run, on real servers. It checks the text of each reply against `scripted`.
"""

from lab.soak.command import main

__all__ = ["main"]
