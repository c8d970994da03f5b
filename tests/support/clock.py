"""An event loop whose clock stands still while the machine is slow.

A test sets a short time-out to see it run out, and the mock that has to answer within it runs in the same
loop. By the wall clock, a busy machine would let the time-out win. This clock counts only the time for which
the loop chose to wait, so a timer runs out only when there is nothing else to do.
"""

import asyncio
import selectors
import time

_EACH_TURN = 1e-5  # so that time passes in a loop that never waits
_WHILE_THREADS_WORK = 0.02  # The clock runs at this share of real time while a thread works.


class _Selector(selectors.DefaultSelector):
    def __init__(self):
        super().__init__()
        self.now, self.threads = 0.0, set()

    def select(self, timeout=None):
        began, pace = time.monotonic(), _WHILE_THREADS_WORK if self.threads else 1
        ready = super().select(timeout and timeout / pace)
        waited = (time.monotonic() - began) * pace
        self.now += _EACH_TURN + (waited if timeout is None else min(waited, timeout))
        return ready


class PatientLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._clock = _Selector()
        super().__init__(self._clock)

    def time(self):
        return self._clock.now

    def run_in_executor(self, *job):
        future = super().run_in_executor(*job)
        self._clock.threads.add(future)
        future.add_done_callback(self._clock.threads.discard)
        return future
