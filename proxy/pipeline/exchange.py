"""One request and all that its phases share."""

import time
from dataclasses import dataclass, field

from proxy.budget.window import least
from proxy.compactor.cut import Cuts
from proxy.dialects.request import Request
from proxy.param_filter import Rule
from proxy.pipeline.caller import Caller
from proxy.pipeline.conversations import Conversation
from proxy.pipeline.outcome import Outcome
from proxy.pipeline.recovery import Trial
from proxy.settings import Settings
from proxy.upstream.link import Headers
from proxy.upstream.model import Model
from proxy.upstream.route import Route


@dataclass
class Exchange:
    settings: Settings
    route: Route
    model: Model
    headers: Headers
    """As the upstream may see them."""
    request: Request
    """As the client sent it."""
    conversation: Conversation
    cuts: Cuts
    caller: Caller
    outcome: Outcome
    trial: Trial = field(default_factory=Trial)

    @property
    def window(self) -> int | None:
        return least(self.model.limits.window(time.monotonic()), self.trial.window)

    @property
    def reply_limit(self) -> int | None:
        """The largest cap that the model takes."""
        return least(self.model.limits.reply(time.monotonic()), self.trial.reply_limit)

    @property
    def cap(self) -> int | None:
        """The reply that the client is ready for, within what the model can give."""
        asked = self.request.cap or self.route.settings.max_output_tokens
        return asked and least(asked, self.reply_limit)

    @property
    def rules(self) -> tuple[Rule, ...]:
        """Configured, learned and on trial."""
        return (*self.route.rules, *self.model.rules.active(), *self.trial.rules)

    def changed(self, change: str) -> None:
        self.outcome.changes.append(change)
