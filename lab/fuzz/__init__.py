"""Coverage-guided fuzzing of the proxy's parsers, with atheris.

A target is a module with a function `check(draw)`. It builds a well-formed input from the fuzzer's bytes,
damages it, and asserts what must hold whatever the input. `draw` and `histories` do the building.
"""

from lab.fuzz.command import main

__all__ = ["main"]
