"""The decide phase says whether to answer the client or to make another attempt.

Its files are:

    decision       makes the choice, with the help of the others
    rejections     plans the replay after an error
    adjusting      changes the request as that error calls for
    repair_search  finds the repairs that a refused history needs
    retries        plans the retry after a reply has failed a check
    resuming       plans how an interrupted reply goes on
"""
