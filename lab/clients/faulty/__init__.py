"""Real agents do a task on real files, while their model commits every fault of a reply.

agent → Elbowroom or nothing → llama-server with a scripted model

steps    the task: a step for each fault, and the files that it must leave
model    the scripted model, which learns from its prompt which step is due
command  the runs, the check of the files and the table
"""

from lab.clients.faulty.command import main

__all__ = ["main"]
