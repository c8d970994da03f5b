"""All that is known of one model on one server, and whom each part holds for.

    everyone           what the server says of itself, and how its tokenizer counts ordinary text
    one account        the limits and rejections that errors state
    one conversation   guesses

All of it is forgotten when the server turns out to have changed.
"""

from collections import defaultdict, deque
from dataclasses import dataclass, field

from proxy.admission.pool import Pool
from proxy.budget.calibration import Calibration
from proxy.budget.limits import Limits
from proxy.budget.truncation import Plateau
from proxy.lru import LRU
from proxy.misses import Advice, CacheWatch
from proxy.upstream.account import Account, LearnedLimits
from proxy.upstream.kinds import Survey

_ACCOUNTS = 256
_CONVERSATIONS = 512


@dataclass
class Guesses:
    limits: LearnedLimits = field(default_factory=LearnedLimits)
    """From overflows that named no number."""
    plateau: Plateau = field(default_factory=Plateau)

    def current(self, now: float) -> Limits:
        limits, window = self.limits.current(now), self.plateau.window
        return limits & Limits(window) if window else limits


@dataclass(frozen=True, slots=True)
class UnreportedCut:
    """A cut that was made between two turns. The next turn names it in its header."""

    made_at: int
    compacted_from: int
    has_summary: bool


class Model:
    def __init__(self, name: str, pool: Pool) -> None:
        self.name = name
        self.pool = pool
        self.cache = CacheWatch()
        self.routes: set[str] = set()
        """The names of those that have asked for it."""
        self.errors: deque[float] = deque(maxlen=100)
        """Of the latest estimates, as a share of the actual size."""
        self.adopt(Survey())

    def adopt(self, survey: Survey) -> None:
        """Start afresh with a server that is new, or has changed."""
        self.survey = survey
        self.calibrations: defaultdict[str | None, Calibration] = defaultdict(Calibration)
        """By the `tokenizer` setting, which is the unit of the weights that they convert."""
        self.accounts: LRU[int, Account] = LRU(_ACCOUNTS)
        self.missing_paths: set[str] = set()
        """Those for counting and for slots that this llama-server lacks, and fields that its slots lack."""
        self.slots_show_progress = False
        self.unreported_cuts: LRU[int, UnreportedCut] = LRU(_CONVERSATIONS)
        """By conversation."""
        self._guesses: LRU[tuple[int, int], Guesses] = LRU(_CONVERSATIONS)
        self._warned: set[str] = set()

    @property
    def advice(self) -> list[Advice]:
        return self.cache.advice

    def account(self, account_id: int) -> Account:
        return self.accounts.get_or_add(account_id, Account)

    def guesses(self, account_id: int, conversation_id: int) -> Guesses:
        return self._guesses.get_or_add((account_id, conversation_id), Guesses)

    def limits(self, account: Account, configured_window: int | None, now: float) -> Limits:
        """What the settings, the server and its errors have stated."""
        discovered = None if account.exceeds_listed_window else self.survey.window
        return Limits(configured_window or discovered) & account.limits.current(now)

    def widest_limits(self, configured_window: int | None, now: float) -> Limits:
        """Those of the account that may do most, to show where no account is asking."""
        each = [
            self.limits(account, configured_window, now) for account in self.accounts.values() or [Account()]
        ]
        windows, caps = [limits.window for limits in each], [limits.cap for limits in each if limits.cap]
        cap = max(caps, key=lambda cap: cap.allowed) if len(caps) == len(each) else None
        return Limits(max(filter(None, windows), default=None), cap=cap)

    def size_pool(self, configured_window: int | None, now: float) -> None:
        """The cache is as large as the server says. If it doesn't say, the window is the best there is."""
        if capacity := self.survey.window or self.widest_limits(configured_window, now).window:
            self.pool.resize(capacity, self.survey.slots or self.pool.slots, self.survey.shares_cache)

    def expire_probes(self) -> None:
        for account in self.accounts.values():
            account.probed = None

    def should_warn(self, topic: str) -> bool:
        """True once for each topic."""
        is_first = topic not in self._warned
        self._warned.add(topic)
        return is_first
