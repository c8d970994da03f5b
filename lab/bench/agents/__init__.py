"""Agents that work to the end of a fixed job, behind Elbowroom and its peers.

jobs        the rows: the agents, and the servers that they share
client      one chat request, with its times and the server's token counts
agent       an agent's turns, pauses and retries
contenders  what stands between the agents and the servers
pace        real servers that take the time that a GPU would
simulated   stand-ins, for more servers than one machine can run
scores      the figures of a run, and the limit that no scheduler can beat
command     runs them and prints the tables
"""

from lab.bench.agents.command import main

__all__ = ["main"]
