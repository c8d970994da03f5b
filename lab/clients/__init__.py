"""Real agents work through a task three times the size of the window, directly and through the proxy.

    client → tap → Elbowroom (or nothing) → stand-in → llama-server

The test models cannot drive an agent, so a stand-in server writes the replies. It first has a real
llama-server take each prompt, so counts, cache hits, overflows and template errors are real. The tap records
what the client sends and gets.

    catalogue  each client's package, switches and command line
    install    a cached folder per client
    task       the files to read, and the reply that a prompt calls for
    day        a working day with skills, todos, a sub-agent and `/compact`, and its check
    faulty     a task whose model commits every fault of a reply, on a server with a scripted model
    tools      each coding agent's tools for files and commands
    servers    the tap and the stand-in
    workplace  a client's scratch folders and its process
    trial      one run and its outcome
    command    the arguments and the table
"""

from lab.clients.command import main

__all__ = ["main"]
