"""The send phase takes an attempt to its server, and feeds the answer to the reply."""
