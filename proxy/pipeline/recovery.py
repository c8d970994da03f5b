"""What to do about a rejection, and what to keep once that has worked.

A cure is on trial for one request. Only a replay that succeeds teaches it to the model.
"""

import logging
from dataclasses import dataclass, field

from proxy.budget.calibration import Anchor
from proxy.diagnosis import (
    BrokenArguments,
    BrokenText,
    CapTooLarge,
    Diagnosis,
    MisplacedSystem,
    Overflow,
    PoolExhausted,
    RejectedParameters,
    UnpairedCalls,
)
from proxy.dialects.request import Request
from proxy.param_filter import Rule
from proxy.pipeline.fitting import Prompt
from proxy.upstream.model import Model, Repair

log = logging.getLogger("elbowroom")

_RETREAT = 0.75
_NEAR_THE_WINDOW = 0.6
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 16


@dataclass
class Trial:
    rules: list[Rule] = field(default_factory=list)
    repairs: set[Repair] = field(default_factory=set)
    window: int | None = None
    reply_limit: int | None = None
    anchor: Anchor | None = None
    """The size that an error gave for the rejected prompt."""
    pause: float = 0
    """Seconds to wait before the replay. If none, the replay must differ from what was rejected."""
    _pauses: int = 0
    _is_window_a_lesson: bool = False
    _is_limit_a_lesson: bool = False

    def cure(
        self, diagnosis: Diagnosis | None, model: Model, prompt: Prompt, sent: Request, now: float
    ) -> bool:
        """Take up the cure for this rejection. False if there is none."""
        self.pause = 0
        match diagnosis:
            case RejectedParameters(rules):
                self.rules += rules
            case UnpairedCalls():
                self.repairs.add(Repair.PAIRS)
            case BrokenText():
                self.repairs.add(Repair.TEXT)
            case MisplacedSystem():
                self.repairs.add(Repair.SYSTEM)
            case CapTooLarge(limit) if sent.cap:
                self.reply_limit = limit if limit and limit < sent.cap else sent.cap // 2
                self._is_limit_a_lesson = True
            case Overflow():
                self._make_room(diagnosis, model, prompt, sent, now)
            case BrokenArguments() if prompt.budget and self.window is None:
                # The history is whole by now, so this was the reply, and only a full window explains it.
                if prompt.count.tokens <= _NEAR_THE_WINDOW * prompt.budget.window:
                    return False
                self.window = int(_RETREAT * prompt.count.tokens)
            case PoolExhausted():
                model.pool.exhausted()
                self.pause = min(_FIRST_PAUSE * 2**self._pauses, _LONGEST_PAUSE)
                self._pauses += 1
            case _:
                return False
        return True

    def _make_room(self, overflow: Overflow, model: Model, prompt: Prompt, sent: Request, now: float) -> None:
        named, size, cap = overflow.window, overflow.prompt_tokens or prompt.count.tokens, sent.cap or 0
        if overflow.prompt_tokens:
            self.anchor = Anchor.of(sent.history, size)
        if named and named < (model.limits.window(now) or named + 1):
            model.limits.learn_window(named, now)
        is_news = overflow.prompt_tokens or prompt.budget is None or (named or 0) < prompt.budget.window
        if named and is_news and size + max(cap, 1) > named:
            return  # the numbers explain it, and the budget will do the rest
        if cap > 8 * size:
            self.reply_limit = cap // 4  # such a prompt is not the trouble
        else:
            self.window, self._is_window_a_lesson = int(_RETREAT * size), named is None

    def teach(self, model: Model, route: str, now: float) -> None:
        model.repairs |= self.repairs
        if self.window and self._is_window_a_lesson:
            model.limits.learn_window(self.window, now)
        if self.reply_limit and self._is_limit_a_lesson:
            model.limits.learn_reply(self.reply_limit, now)
        for rule in self.rules:
            if model.rules.learn(rule):
                log.warning(
                    "route %s, model %a: rejected a parameter; from now on: %s",
                    route,
                    model.name[:80],
                    rule.describe(),
                )
