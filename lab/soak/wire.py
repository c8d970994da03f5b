"""The names that `lab.bench.overhead.chunks` imports from here. They are defined in `lab.wire`."""

from lab.wire import PATHS, request

__all__ = ["PATHS", "request"]
