"""What the tests that use real sockets share.

wires     the three APIs, streamed and not, as a client writes and reads them
upstream  a server that plays a provider or llama-server, and follows a script
acts      what such a script can hold
provider  one such act: a provider with keys, images and quirks
proxy     Elbowroom on a socket, and a client for it
"""
