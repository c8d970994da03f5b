"""A working day: does the state of a real agent's work reach the model, through every cut and `/compact`?

story    what the user types, the files, and the lines that make up the working state
agents   each client's own tools and commands for the day
script   the replies, turn by turn
check    which lines a client sent and the model did not get
"""
