"""The shape phase turns a request into an attempt: repaired, filtered, cut to fit and capped.

Its files are:

    probing           asks the server for its window, and what its template leaves out
    shaping           calls the steps below in order
    effective_limits  gathers the limits, rules and repairs that are in force
    fitting           recalls, makes and stores the cut
    cutting           plans a new cut, and counts the prompt under it
    planning          holds the pure decisions about a cut
    measuring         counts a prompt and works out its budget
    summary           asks the model to summarise what is cut
    capping           sets the reply's cap
    suffix            adds a retry's notes, and the draft that it continues
"""
