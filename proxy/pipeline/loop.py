"""The phases of a request in order, and the one replay loop.

A request is replayed only while no content has reached the client, only if something is different this time,
and at most MAX_ATTEMPTS times in all. After that, the client gets the last thing that the upstream said.
"""

from proxy.errors import Failure
from proxy.pipeline.exchange import Exchange
from proxy.pipeline.fitting import Prompt
from proxy.pipeline.learning import find_cure, learn
from proxy.pipeline.replays import MAX_ATTEMPTS, Replays
from proxy.pipeline.sending import Outgoing, Reply, admit, send, set_cap
from proxy.pipeline.shaping import filter_parameters, fit, repair
from proxy.upstream.link import Dropped, broken_off
from proxy.upstream.relay import Rejection


async def run(exchange: Exchange) -> Reply:
    """Raises the Rejection or the Failure that the client is to get, if there is no reply."""
    replays = Replays(exchange)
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
        raise broken_off() from None
    learn(exchange, Outgoing(Prompt(original, count, count.tokens), original, None), reply.report)
    return reply
