"""The phases of a request in order, and the one replay loop.

A request is replayed only while no content has reached the client, only if something is different this time,
and at most MAX_ATTEMPTS times in all. When that is over, the client gets the last thing that the upstream said.
"""

from proxy.errors import Failure, bad_gateway
from proxy.pipeline.exchange import Exchange
from proxy.pipeline.fitting import Prompt
from proxy.pipeline.learning import find_cure, learn, was_cut_off
from proxy.pipeline.sending import Outgoing, Reply, admit, send, set_cap
from proxy.pipeline.shaping import filter_parameters, fit, repair
from proxy.upstream.link import Dropped
from proxy.upstream.relay import Rejection

MAX_ATTEMPTS = 8
_MAX_DROPS = 2


async def run(exchange: Exchange) -> Reply:
    """Raises the Rejection or the Failure that the client is to get, if there is no reply."""
    replays = _Replays(exchange)
    try:
        for _ in range(MAX_ATTEMPTS):
            exchange.outcome.begin_attempt()
            request = repair(exchange)
            request = filter_parameters(exchange, request)
            prompt = await fit(exchange, request)
            outgoing = set_cap(exchange, prompt)
            if not replays.is_worth_sending(outgoing):
                break
            exchange.caller.keep_alive()  # the size is checked, so no 400 is to come
            try:
                async with admit(exchange, outgoing):
                    reply = await send(exchange, outgoing.request)
            except Rejection as rejection:
                replays.rejected(outgoing, rejection)
                if not await find_cure(exchange, outgoing, rejection):
                    break
            except Dropped:
                replays.dropped()
            else:
                learn(exchange, outgoing, reply.report)
                if not replays.wants_more_room(outgoing, reply):
                    return reply
    except Failure as failure:
        replays.failed(failure)
    return replays.give_up()


async def rehearse(exchange: Exchange) -> Reply:
    """A dry run: work out the changes for the log, and send the original, once."""
    original = exchange.request
    try:
        set_cap(exchange, await fit(exchange, filter_parameters(exchange, repair(exchange))))
    except Failure as failure:
        exchange.changed(f"refuse:{failure.code}")
    count = exchange.model.calibration.estimate(original.history, exchange.conversation.anchor)
    try:
        reply = await send(exchange, original)
    except Dropped:
        raise _broken_off() from None
    learn(exchange, Outgoing(Prompt(original, count, count.tokens), original, None), reply.report)
    return reply


class _Replays:
    """What the earlier attempts at one request came to."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._last: Outgoing | None = None
        self._error: Rejection | Failure = _broken_off()
        self._cut_off: Reply | None = None
        self._changes: list[str] = []
        self._drops = 0

    def is_worth_sending(self, outgoing: Outgoing) -> bool:
        last, self._last = self._last, None
        if last and isinstance(self._error, Rejection):
            is_worth = self._exchange.trial.pause > 0 or outgoing.request.body != last.request.body
        else:
            is_worth = last is None or (outgoing.room or 0) >= 2 * (last.room or 0)
        if is_worth:
            self._exchange.outcome.attempts += 1
            if self._cut_off is None:
                self._changes = self._exchange.outcome.changes
        return is_worth

    def rejected(self, outgoing: Outgoing, rejection: Rejection) -> None:
        self._last, self._error = outgoing, rejection

    def dropped(self) -> None:
        """Usually an idle connection that the upstream closed just as we took it up."""
        self._error = _broken_off()
        self._drops += 1
        self._exchange.model.surveyed.clear()
        if self._exchange.caller.has_content or self._drops > _MAX_DROPS:
            raise self._error
        self._exchange.outcome.causes.append("Dropped")

    def wants_more_room(self, outgoing: Outgoing, reply: Reply) -> bool:
        """A cut-off reply doubles the reserve. One that the client has not seen is tried again, once."""
        exchange, budget = self._exchange, outgoing.prompt.budget
        if budget is None or not was_cut_off(exchange, outgoing, reply.report):
            return False
        exchange.outcome.cut_off = True
        exchange.conversation.double_reserve(budget.reserve)
        if reply.answer is None or self._cut_off is not None:
            return False
        self._last, self._cut_off, self._error = outgoing, reply, _broken_off()
        exchange.outcome.causes.append("CutOff")
        return True

    def failed(self, failure: Failure) -> None:
        # Our refusal would name a window that was only a guess; the upstream's own is the truer one.
        is_guess = failure.code == "context_length_exceeded" and self._exchange.trial.window is not None
        if not (is_guess and isinstance(self._error, Rejection)):
            self._error = failure

    def give_up(self) -> Reply:
        self._exchange.outcome.changes = self._changes  # those of the attempt whose answer goes out
        if self._cut_off is not None:
            return self._cut_off
        raise self._error


def _broken_off() -> Failure:
    return bad_gateway("The upstream's connection ended before its answer was whole.")
