"""A long run with faults mixed in, after which the proxy must hold no more than it did.

wire      requests and replies in the three dialects
upstream  a llama-server that misbehaves on demand
client    sending one request, well or badly, and saying how it ended
traffic   what is sent: agents, faults and floods, each with the ending that it must have
command   the run, and its checks

`interruptions` is a second run, on real servers, which checks the text of each reply against `scripted`.
"""

from lab.soak.command import main

__all__ = ["main"]
