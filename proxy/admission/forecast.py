"""Whether a shared cache can fill up, for requests whose worst cases would not fit in it together.

llama-server writes one token for every running reply in each step. So a reply with a cap of n has ended and
freed its room n steps from now, and no other reply has grown by more than n meanwhile. A short request can
therefore run beside one that may take the whole cache in the end.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

from proxy.admission.claim import Claim

_LEAST_TRIAL = 128  # tokens; few replies end sooner, so a smaller trial would be wasted
_TRIAL_SHARE = 0.75  # of the spare room. The rest is for requests that come later.
_STEPS_TO_ARRIVE = 256
_LEAST_BATCH = 64  # prompt tokens read in one step; llama-server's default is 2048


@dataclass(frozen=True, slots=True)
class Progress:
    """What the server is doing at this moment."""

    busy_slots: int
    longest_reply: int


@dataclass(frozen=True, slots=True)
class Forecast:
    capacity: int
    running: Sequence[Claim]
    written: int
    """No running reply is longer than this yet."""

    def fits(self, claim: Claim, cap: int) -> bool:
        """Whether the cache holds all until this claim has ended. Use is highest just before a reply ends."""
        ends = {cap, *(other.cap for other in self.running if other.cap < cap)}
        return all(self._fits_until(end, claim, cap) for end in ends)

    def trial_cap(self, claim: Claim) -> int | None:
        """A cap under which the claim fits, if there is one that is worth trying."""
        too_high = bisect_left(range(claim.room), True, key=lambda cap: not self.fits(claim, cap))
        cap = int(_TRIAL_SHARE * too_high)
        return cap if cap >= _LEAST_TRIAL else None

    def _fits_until(self, end: int, claim: Claim, cap: int) -> bool:
        # A reply starts late by the steps that pass while its request travels and prompts are read.
        steps = end + _STEPS_TO_ARRIVE + self.capacity // _LEAST_BATCH
        others = sum(
            other.prompt + other.choices * min(other.cap, self.written + steps)
            for other in self.running
            if other.cap >= end
        )
        return not others or others + claim.prompt + claim.choices * min(cap, steps) <= self.capacity
