"""The admit phase waits until the server has room for an attempt.

Its files are:

    admitting   makes the attempt's claim, which `proxy.admission` schedules
    queueing    waits for the claim's turn
    idle_slots  tests what llama-server does with idle slots, and has it save them
"""
