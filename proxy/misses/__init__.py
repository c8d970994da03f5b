"""Why a server read a prompt again. It keeps digests and counts, and no text."""

from proxy.misses.advice import Advice
from proxy.misses.miss import Cause, Miss
from proxy.misses.trace import Trace

__all__ = ["Advice", "Cause", "Miss", "Trace"]
