"""The limits and rules in force for one attempt: all that is configured, discovered, learned or tried."""

from dataclasses import dataclass, replace

from proxy.budget.limits import Limits
from proxy.param_filter import Rule
from proxy.pipeline.attempt import Adjustments, Job
from proxy.pipeline.commit.learning import plateau_of
from proxy.recovery.repairs import Repair
from proxy.recovery.repairs.drops import Drop
from proxy.upstream.model import Model


@dataclass(frozen=True, slots=True)
class EffectiveLimits:
    model: Model
    adjustments: Adjustments
    stated: Limits
    """The limits that the settings, the server and its errors have stated."""
    guessed: Limits
    """The limits that have been guessed for this conversation."""
    limits: Limits
    """The tightest of all the limits."""
    is_truncating: bool
    """The server truncates in silence, and the window is the size at which its counts stopped growing."""
    rules: tuple[Rule, ...]
    repairs: frozenset[Repair]
    dropped: tuple[Drop, ...]
    """What the template leaves out of this request, and no repair can save."""
    cap: int | None
    """The client's cap, within the most that the model can give."""

    @classmethod
    def of(cls, job: Job, model: Model, adjustments: Adjustments) -> "EffectiveLimits":
        settings, lessons, scopes = job.route.settings, model.lessons, job.scopes
        stated = model.stated_limits(scopes, settings.context_window) & adjustments.stated
        plateau = plateau_of(job, model).window
        guessed = lessons.limits(scopes.conversation) & Limits(plateau) & adjustments.guessed
        limits = stated & guessed & adjustments.once
        cap = job.request.cap or settings.max_output_tokens
        drops = model.drops.of(job.request)
        learned = lessons.recall(Repair, scopes.alike, scopes.conversation)
        return cls(
            model,
            adjustments,
            stated,
            guessed,
            limits,
            is_truncating=limits.window is not None and limits.window == plateau,
            rules=(*job.route.rules, *lessons.recall(Rule, scopes.alike), *adjustments.rules),
            repairs=adjustments.repairs.union(learned, *(drop.cure for drop in drops)),
            dropped=tuple(drop for drop in drops if not drop.cure),
            cap=limits.cap.lower(cap) if cap and limits.cap else cap,
        )

    def after_writing(self, spent: int) -> "EffectiveLimits":
        """The limits for a reply of which earlier attempts have written this many tokens."""
        return replace(self, cap=max(self.cap - spent, 1)) if self.cap and spent else self
