"""Everything that runs Elbowroom against the real thing. None of it is in the wheel.

cache, llama, processes    fetch and start llama-server, test models, Elbowroom and its peers
puppet                     a real llama-server whose model says what a script decides
markup, faults             what such a script writes for each chat template, and how it goes wrong
sdk                        one request through the official SDK of each API
demo, bench, clients, ...  the commands of `uv run -m lab`
"""
