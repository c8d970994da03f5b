"""The llama-server flags that cure a cause of cache misses."""

from dataclasses import dataclass

from proxy.misses.miss import Cause


@dataclass(frozen=True, slots=True)
class Advice:
    cause: Cause
    sentence: str
