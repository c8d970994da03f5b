"""Thinning a conversation, rarely and in large cuts, without calling a model.

The model reads the real conversation with the bulk taken out. Each message that stays keeps its place, its
role and its own words, and each gap has a marker.

    steps       a history as steps and pieces, and which pieces stay or go together
    files       what the history has shown of each file
    state       finding what the agent works from: its task, its plan, its notes and its open errors
    fetches     finding the files that the model has had to fetch again
    needs       the order in which the room is given out
    shares      how much of each step and piece stays
    clip        shortening one text
    record      what a gap's marker says of the work in it
    plan        making the cut, and keeping as much of the server's cache as pays
    tools       which tool descriptions to shorten
    cut         a cut as data
    edits       applying a cut to a history
    description what a cut does to each message, for people to read
    memory      giving each later request the same cut
    overwrites  finding the calls by which a cut would damage a file
    excerpts    bringing cut text back when the user asks about it
    transcript  thinning a history that the agent has written into one message
"""
