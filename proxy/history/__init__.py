"""A conversation in a form that is the same for every API: entries made of parts, grouped into steps.

Its shape:

    view         entries, parts and the edits that can be made to them
    entry        the facts that are kept about one entry
    timeline     the steps that follow the system prompt
    fingerprint  a history as hashes, to compare it with a later one

What it means:

    authors      who wrote each piece: the user, the agent, a tool or the model
    calls        what a tool call does, with `shell` for scripts and `arguments` for their JSON
    files        what a call does to a file, with `lines` for the way that tools show one
    attachments  the files that an agent attaches for editing
    agents       the few facts that hold only for particular agents

Changes to it:

    markers      the words that tell the model what is missing
    repair       mending calls that are broken or have no result
"""
