"""All that has been learned about one model on one route."""

from collections import deque
from enum import Enum
from itertools import count

from proxy.admission.pool import Pool
from proxy.budget.calibration import Calibration
from proxy.budget.window import Limits
from proxy.param_filter import RuleBook
from proxy.upstream.discovery import Survey

_EPOCHS = count()


class Repair(Enum):
    """Repairs that are made only for a model that has refused the history as it was."""

    PAIRS = "repair:pairs"
    SYSTEM = "repair:system"
    TEXT = "repair:text"


class Model:
    def __init__(self, name: str, configured_window: int | None, pool: Pool) -> None:
        self.name = name
        self.pool = pool
        self.limits = Limits(configured_window)
        self.surveyed: dict[int, float] = {}
        """When the upstream was last asked, for each credential: one may be shown what another is not."""
        self.errors: deque[float] = deque(maxlen=100)
        """Of the latest estimates, as a share of the actual size."""
        self.adopt(Survey())

    def adopt(self, survey: Survey) -> None:
        """Forget what was learned about a server that has changed."""
        self.survey = survey
        self.epoch = next(_EPOCHS)
        self.limits.discover(survey.window)
        self.calibration = Calibration()
        self.rules = RuleBook()
        self.repairs: set[Repair] = set()
        self.uncountable: set[str] = set()
        self._warned: set[str] = set()

    def is_news(self, topic: str) -> bool:
        """True once for each topic, so that a warning is given once."""
        is_new = topic not in self._warned
        self._warned.add(topic)
        return is_new
