"""Explains why a server read a prompt again. This package keeps digests and counts, and no text.

Each answered prompt leaves a `trace`. If the next prompt is not served from the cache, `comparison` finds
where the two differ. `blame` then names the cause, from that and from what the server's `watch` has seen
meanwhile. `advice` has the cure for a cause that recurs.
"""

from proxy.cache_misses.advice import Advice
from proxy.cache_misses.miss import Cause, Miss
from proxy.cache_misses.trace import Shaping, Trace
from proxy.cache_misses.watch import CacheWatch, Process

__all__ = ["Advice", "CacheWatch", "Cause", "Miss", "Process", "Shaping", "Trace"]
