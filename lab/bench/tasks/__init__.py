"""Does an agent finish its task, and leave its files whole, when the task does not fit the window?

    agent → Elbowroom, a peer or nothing → llama-server with a scripted model

Unlike a replayed transcript, the model reacts to each cut: it reads again what it needs and can't see.

    files    the files of rates that the tasks are about
    view     what the model can tell from a prompt
    tasks    each task's files, words and right outcome, and how the model goes about it
    model    the script that joins these
    agents   the real agents, and a quick loop with opencode's prompt and tools
    command  the contenders, the arguments and the tables
"""

from lab.bench.tasks.command import main

__all__ = ["main"]
