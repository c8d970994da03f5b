"""The arithmetic that divides a window between the prompt and the reply."""

from dataclasses import dataclass, replace

from proxy.budget.calibration import Count

_AMPLE_HISTORY = 49152  # beyond this much history, a large cap gets all the room it asks for
_WORKING_SPACE = 8192  # the history with which an agent works comfortably
_SHORT_REPLY = 256  # enough for most calls, and for a longer reply to get under way
_FIRST_RESERVE = 4096  # under an input limit that turns out to be the window


@dataclass(frozen=True, slots=True)
class Policy:
    """The settings `completion_reserve_tokens` and `compaction_threshold`."""

    reserve: int
    threshold: float

    def usual_reserve(self, window: int) -> int:
        return min(self.reserve, window // 4)


@dataclass(frozen=True, slots=True)
class Budget:
    """How one request divides its window, in tokens."""

    window: int
    fixed: int
    """The system prompt and the tools."""
    reserve: int
    """The room that is kept for the reply."""
    least_reserve: int
    """The size to which the reserve may shrink so that the newest output stays whole."""
    trigger: int
    """The largest prompt that needs no cut."""
    reply_window: int | None
    """What the prompt and the reply share. It differs from `window` only where that is an input limit."""
    usual_limit: int
    """The largest prompt that leaves the usual reserve, however large the fixed part is."""
    is_crowded: bool
    """Whether the fixed part leaves too little history for cuts to be rare."""
    is_lendable: bool = False
    """Whether the files in use may borrow the reserve, since a reply that runs short can be continued."""
    suffix: int = 0
    """The tokens of a carried draft or a note, which follow the prompt."""
    kept_for_reply: int = _SHORT_REPLY
    """What is left of the reserve, with any suffix, when it is lent."""

    @classmethod
    def of(cls, policy: Policy, window: int, fixed: int, cap: int | None, raised: int = 0) -> "Budget":
        """Divide a window. `raised` is the larger reserve of a conversation whose reply was cut off."""
        free = max(window - fixed, 0)
        default = min(policy.usual_reserve(window), free // 2)
        reserve = default if cap is None else max(default, free // 4, free - _AMPLE_HISTORY)
        reserve = min(max(reserve, min(raised, free // 2)), cap or window)
        trigger = int((window - max(reserve, 1)) * policy.threshold)
        usual_limit = window - min(policy.usual_reserve(window), cap or window)
        least_reserve = min(default, reserve)
        is_crowded = free - max(least_reserve, 1) < min(window // 4, _WORKING_SPACE // 2)
        return cls(window, fixed, reserve, least_reserve, trigger, window, usual_limit, is_crowded)

    @classmethod
    def for_input(cls, policy: Policy, limit: int, window: int | None, fixed: int, raised: int) -> "Budget":
        """Divide a limit on the prompt alone. Nothing is reserved until a reply has been cut off."""
        return replace(cls.of(replace(policy, reserve=0), limit, fixed, None, raised), reply_window=window)

    def around(self, pinned: int) -> "Budget":
        """Give up reserve and threshold if the parts that can't be cut leave no room to work under them."""
        if self.trigger - self.fixed - pinned >= min(self.trigger // 8, _WORKING_SPACE // 4):
            return self
        return replace(self, reserve=self.least_reserve, trigger=self.limit)

    def followed_by(self, suffix: int, raised: int, *, has_needed_files: bool) -> "Budget":
        """Make room for a suffix, and for `raised` more tokens of the reply after it.

        A suffix is a part of the reply, so it uses up the reserve before it moves the trigger.
        A reply that loses the file which it is rewriting is lost, so that file may take most of `raised`.
        """
        if not suffix:
            return self
        free = self.window - self.fixed - suffix
        raised = min(raised, free - min(free // 2, _WORKING_SPACE // 4))  # the task and its state must stay
        wanted = suffix + max(raised, _SHORT_REPLY)
        return replace(
            self,
            reserve=max(self.reserve, wanted),
            least_reserve=max(self.least_reserve, wanted),
            trigger=min(self.trigger, self.window - wanted),
            suffix=suffix,
            kept_for_reply=suffix + max(raised // 4, _SHORT_REPLY) if has_needed_files else wanted,
        )

    def size_of(self, count: Count) -> int:
        """Return the size to hold against the trigger. A low guess is harmless if a reply can go on."""
        return count.tokens if self.is_lendable else count.high

    @property
    def roomy(self) -> int:
        """The size below which a cut aims. With a suffix, the cut also leaves a reserve for the next turn."""
        if not self.suffix:
            return self.trigger
        return min(self.trigger, self.usual_limit - self.kept_for_reply)

    @property
    def lent_limit(self) -> int:
        """The largest prompt, when the files in use need the reserve."""
        return max(self.window - self.kept_for_reply, self.limit) if self.is_lendable else self.limit

    @property
    def limit(self) -> int:
        """The largest prompt that leaves the least reserve."""
        return self.window - max(self.least_reserve, 1)

    @property
    def doubled_reserve(self) -> int:
        """The reserve to use after a reply has been cut off."""
        return 2 * self.reserve or (_FIRST_RESERVE if self.reply_window != self.window else 0)

    def window_that_would_do(self, policy: Policy) -> int:
        """Return a round window that holds the fixed part, the reserve and room to work."""
        needed = self.fixed + policy.reserve + _WORKING_SPACE
        return -(-needed // _WORKING_SPACE) * _WORKING_SPACE
