"""All that is known of one model on one server.

What the server says of itself, and how its tokenizer counts ordinary text, hold for everyone. Each of the
`lessons` has a scope of its own. All of it is forgotten when the server turns out to have changed.
"""

from collections import defaultdict, deque
from collections.abc import Callable

from proxy.admission.pool import Pool
from proxy.budget.calibration import Calibration
from proxy.budget.limits import Limits
from proxy.cache_misses import Advice, CacheWatch
from proxy.lru import LRU
from proxy.recovery.lessons import ExceedsListedWindow, Lessons
from proxy.recovery.scope import Scopes
from proxy.upstream.account import Account
from proxy.upstream.drops import KnownDrops
from proxy.upstream.kinds import ServerKind, Survey
from proxy.upstream.speed import Speed
from proxy.upstream.traits import Traits

_ACCOUNTS = 256


class Model:
    def __init__(self, name: str, pool: Pool, kind: Callable[[], ServerKind]) -> None:
        self.name = name
        self.pool = pool
        self._kind = kind
        self.cache = CacheWatch()
        self.routes: set[str] = set()
        """The names of the routes that have asked for this model."""
        self.errors: deque[float] = deque(maxlen=100)
        """The errors of the latest estimates of a prompt's size, each as a share of the actual size."""
        self.adopt(Survey())

    def adopt(self, survey: Survey) -> None:
        """Start afresh with a server that is new, or has changed."""
        self.survey = survey
        self.calibrations: defaultdict[str | None, Calibration] = defaultdict(Calibration)
        """One calibration for each value of the `tokenizer` setting, since each weighs text differently."""
        self.accounts: LRU[int, Account] = LRU(_ACCOUNTS)
        self.lessons = Lessons()
        self.reading = Speed()
        """How fast the server reads prompts."""
        self.drops = KnownDrops()
        self.missing_paths: set[str] = set()
        """The paths, and the fields of a slot, that this build of llama-server has been found to lack."""
        self._warned: set[str] = set()

    @property
    def traits(self) -> Traits:
        return self._kind().traits_of(self.survey)

    @property
    def advice(self) -> list[Advice]:
        return self.cache.advice

    def is_same_as(self, other: "Model") -> bool:
        """Whether this is that model, or another llama-server with the same name, file and template."""
        has_same_identity = (self.name, self.survey.identity) == (other.name, other.survey.identity)
        return self is other or (self.survey.is_llama and has_same_identity)

    def account(self, account_id: int) -> Account:
        return self.accounts.get_or_add(account_id, Account)

    def stated_limits(self, scopes: Scopes, configured_window: int | None) -> Limits:
        """What the settings, the server and its errors have stated for requests in these scopes."""
        discovered = None if self.lessons.recall(ExceedsListedWindow, scopes.alike) else self.survey.window
        learned = self.lessons.limits(scopes.alike, scopes.same_reply_mode)
        return Limits(configured_window or discovered) & learned

    def widest_limits(self, configured_window: int | None) -> Limits:
        """The highest limits of any key, for the status page. Those of a pinned endpoint don't count."""
        listed = Limits(configured_window or self.survey.window)
        by_account = defaultdict(lambda: listed, dict.fromkeys(self.accounts, listed))
        for scope, limits in self.lessons.shared(Limits):
            if scope.routing is None:
                by_account[scope.account] &= limits
        each = list(by_account.values()) or [listed]
        windows = [limits.window for limits in each]
        caps = [limits.cap for limits in each if limits.cap]
        cap = max(caps, key=lambda cap: cap.allowed) if len(caps) == len(each) else None
        return Limits(max(filter(None, windows), default=None), cap=cap)

    def size_pool(self, configured_window: int | None) -> None:
        """Tell the pool how large the cache is. If the server doesn't say, the window stands in for that."""
        if capacity := self.survey.window or self.widest_limits(configured_window).window:
            self.pool.resize(capacity, self.survey.slots or self.pool.slots, self.survey.shares_cache)

    def expire_probes(self) -> None:
        for account in self.accounts.values():
            account.probed = None

    def should_warn(self, topic: str) -> bool:
        """Return True the first time for each topic, so that a warning is logged once."""
        is_first = topic not in self._warned
        self._warned.add(topic)
        return is_first
