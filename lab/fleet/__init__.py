"""Four agents on two real llama-servers: behind Elbowroom's own list, behind SMG, and behind nginx.

agents     the workload, and what is measured of it
scenarios  each arrangement of servers, with what must hold for it
command    runs them and prints the table
"""

from lab.fleet.command import main

__all__ = ["main"]
