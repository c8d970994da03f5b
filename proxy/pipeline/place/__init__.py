"""The place phase chooses the server that gets an attempt.

Its files are:

    placement  picks among the servers that are up
    moving     takes a queueing request to a server that is free
    outages    notices that a server has gone down during a round
    fallback   changes a job for its route's fallback
"""
