"""Thinning a conversation, rarely and in large cuts, without calling a model.

The model reads the real conversation with the bulk taken out. Each message that stays keeps its place, its
role and its own words, and each gap has a marker.

    steps       a history as steps and pieces, and what each piece would cost
    files       what the history has shown of each file
    overwrites  finding the calls by which a cut would damage a file
    state       finding what the agent works from: its task, its plan, its files, its open errors
    needs       the order in which the room is given out
    shares      how much of each step and piece stays
    plan        making a cut of it that keeps the server's cache
    tools       which tool descriptions to shorten
    clip        shortening one text, and the markers
    cut         a cut as data, and the edits that apply it
    description what a cut does to each message, for people to read
    memory      giving each later request the same cut
    excerpts    bringing cut text back when the user asks about it
    transcript  thinning a history that the agent has written into one message
"""
