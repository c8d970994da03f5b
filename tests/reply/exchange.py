"""Helpers that feed a stream to a `Reply` with no socket, and return what its client would get."""

import json

from proxy.dialects import DIALECTS
from proxy.dialects.reader import Reader
from proxy.dialects.request import Envelope
from proxy.reply.draft import Draft
from proxy.reply.reply import Reading, Reply
from proxy.reply.source import State


def request_of(wire, history=None, **fields):
    dialect = next(dialect for dialect in DIALECTS if dialect.name == wire.name)
    return Envelope.open(dialect, json.dumps(wire.body(history, **fields)).encode()).read(
        Reader(dialect, len)
    )


def begun(wire, fields=None, **reading):
    reply = Reply(request_of(wire, **fields or {}))
    reply.begin(Draft(frozenset({"read", "write"})), Reading(**reading))
    return reply


def relayed(reply, pieces):
    """All that the client gets of a stream in which the checks find nothing."""
    sent = b"".join([*map(reply.feed, pieces), reply.end()])
    return sent + reply.last_events() if reply.source.state is State.COMPLETE else sent
