"""The flaws. Each is a rewrite, followed by the `Flaw` that says for which errors it is made.

    damage    half a character, broken arguments, calls and results that don't pair up
    turns     system messages, runs of one role, replies that the client began
    calls     call ids, parallel calls, the reasoning that goes with a call
    content   empty messages and blocks, and items or parts of a kind that a server doesn't know
    media     images and files
    schemas   the schemas of tools
    checksum  the value that changes at the top of each of Claude Code's system prompts

Each rewrite is pure, and returns the same request object if there is nothing to change. It asks the request's
`Dialect` for whatever differs between the APIs. What it makes of a message does not depend on later turns, so
a prompt still starts with the previous one. Text that it adds is in square brackets, and states only what the
request shows.

The words of a lossless flaw only say what to try first, so they may be loose and incomplete.
"""
