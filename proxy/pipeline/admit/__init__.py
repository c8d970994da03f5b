"""The admit phase waits until the server has room for an attempt."""
