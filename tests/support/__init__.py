"""What the tests that use real sockets share. `tests/conftest.py` makes fixtures of most of it.

proxy      Elbowroom on a socket, and a client for it
wires      the three APIs, streamed and not, as a client writes and reads them
upstream   a mock server that plays a provider or llama-server
acts       the things that a test can have that server do, such as reply, reject or hang up
provider   an act that plays a whole provider, with keys, images and quirks
flawed     histories that strict servers refuse
clock      an event loop whose time-outs do not depend on the machine's speed
desk       a user's machine for the tests of `elbowroom run`
stand_ins  the agent and the llama-server on that machine
"""
