"""`elbowroom run`: one command that starts llama-server, the proxy and an agent.

    launcher ─┬─ the agent, in the user's terminal
              └─ daemon: the proxy ── llama-server

The launcher is the `elbowroom run` process. The daemon is detached from the terminal, so that several agents
can share it and Ctrl-C never reaches it. Each launcher holds a lease on the daemon, which is an open
connection. The daemon stops when the last lease has ended, even if its launcher was killed.

In the launcher:

    command       the steps of a run
    startup       gets a proxy, and waits until its model is ready
    discovery     finds a running proxy to share, or else a port for a new one
    lease         starts a daemon, and acquires and releases the lease on it
    model         what `--model` names, and llama-server's command line for it
    terminal      the agent's process: signals, the terminal and the exit code
    messages      what the user is told
    log_files     where logs and reports go

In the daemon:

    daemon        the process itself
    daemon_users  who still uses it
    llama         llama-server's process: its progress, its failure and its restart

`protocol` has what the two send each other. `watchdog` ends a child whose parent was killed.
"""
