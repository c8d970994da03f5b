"""The way of a request. Start with `loop.py`, which calls the phases in order.

Each phase has a folder or a file:

    place/   chooses a server
    shape/   turns the request into an attempt that fits that server
    admit/   waits for room in the server's cache
    send/    sends the attempt, and feeds the answer to the reply
    check    runs the reply checks
    decide/  says whether to answer or to make another attempt
    commit/  stores the turn and its lessons

The other files hold the values that pass between the phases:

    attempt       the job, its attempts and their results
    attempt_plan  how to make the next attempt
    prompt        a request with its count and its budget
    mending       how far a reply may be mended
    client        what the pipeline needs of a waiting client
    outcome       the journal of a request, and the header and log line made from it
"""
