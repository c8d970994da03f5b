"""A trial: a request that runs in a shared cache's spare room, under a lower cap than it is due.

Its reply is held back. One that ends by itself is the reply that the client would have had anyway. One that
reaches the cap is dropped unseen.
"""

from collections.abc import AsyncIterator

from proxy.diagnosis import BrokenArguments
from proxy.dialects.base import Dialect
from proxy.dialects.codec import ReplyReport
from proxy.pipeline.attempt import Rejected, Replied, Result
from proxy.reply.source import Source, State
from proxy.upstream.link import Dropped, Response


class Outgrown(Exception):
    """The reply needs more room than the trial had."""


def checked(result: Result, cap: int) -> Result:
    """The result of a trial that is not streamed, unless the cap has shaped it."""
    if isinstance(result, Replied) and _reached(result.report, cap):
        raise Outgrown
    if isinstance(result, Rejected) and isinstance(result.diagnosis, BrokenArguments):
        raise Outgrown  # some builds fail on a tool call that the cap has cut in half
    return result


async def held_back(response: Response, dialect: Dialect, cap: int) -> AsyncIterator[bytes]:
    """A trial's whole stream in one piece, once it has ended."""
    events, reader = (await response.read()).body, Source(dialect.decoder())
    reader.feed(events)
    reader.end()
    if reader.state is State.BROKEN:
        raise Dropped
    if reader.state is State.FAILED or _reached(reader.decoder.report, cap):
        raise Outgrown
    yield events


def _reached(report: ReplyReport, cap: int) -> bool:
    """In the Responses API only the count tells, as llama-server calls every reply completed."""
    return bool(report.hit_limit) or (report.reply_tokens or 0) >= cap
