"""A working day: does the state of a real agent's work reach the model, through every cut and `/compact`?

story    what the user types, the files, and the lines that make up the working state
agents   each client's own tools and commands for the day
script   the replies, turn by turn
check    which lines a client sent and the model did not get

The clients are restarted at every turn. pi has no todo list or sub-agents of its own, so it loads two
extensions from the examples in its package. `/compact` goes through opencode's server and pi's RPC mode,
because their one-shot commands have none.
"""
