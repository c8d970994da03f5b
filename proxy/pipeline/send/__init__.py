"""The send phase takes an attempt to its server, and feeds the answer to the reply.

Its files are:

    sending          makes the exchange, and turns its ending into a result
    outgoing         the HTTP request, which may be sent ahead of the attempt's turn
    hidden_overflow  notices an overflow that the server does not report
    progress         follows the prefill for the status page
"""
