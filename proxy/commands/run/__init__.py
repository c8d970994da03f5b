"""`elbowroom run`: one command that starts llama-server, the proxy and an agent.

    launcher ─┬─ the agent, in the user's terminal
              └─ host: the proxy ── llama-server

The host is a process apart from any terminal, so that several agents can share it and Ctrl-C never reaches
it. Each launcher holds a connection to it, and it stops when the last one has closed, however that came
about.

In the launcher:

    command   the steps of a run
    arrival   from what the user has asked for to a model that is ready
    model     what `--model` names, and llama-server's command line for it
    finding   an Elbowroom to share, or else a port for a new one
    tenancy   starting a host, holding it and leaving it
    terminal  the agent's process: signals, the terminal and the exit code
    messages  what the user is told
    logs      where logs and reports go

In the host:

    host      the process itself
    tenants   who still uses it
    llama     llama-server's process: its progress, its failure and its restart

`protocol` has what the two say to each other, and `guard` ends a child whose parent was killed.
"""
