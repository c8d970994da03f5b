"""Small changes to a request's JSON, each for one thing that some upstream refuses.

    turns     whose turn it is: system messages, runs of one role, prefills
    calls     call ids, parallel calls, the reasoning that goes with a call
    content   empty messages and blocks, and items or parts of a kind that a server doesn't know
    media     images and files
    schemas   the schemas of tools
    checksum  the value that changes at the top of each of Claude Code's system prompts

Each function is pure, and returns the very request that it was given if there is nothing to change. What it
makes of a message does not depend on later turns, so a prompt still starts with the previous one. Text that
it adds is in square brackets, and states only what the request shows.
"""
