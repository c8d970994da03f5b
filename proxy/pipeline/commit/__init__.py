"""The commit phase stores what a request has shown, once, when the request ends.

Its files are:

    committing    stores the prompt's size and the turn
    learning      turns adjustments into lessons
    cache_misses  finds out why the server read a part of the prompt again
"""
