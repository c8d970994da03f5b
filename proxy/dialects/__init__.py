"""The APIs that the proxy speaks. A request is never translated to another API, or rebuilt from known fields.

All that differs between the APIs is in their folders. Each holds a `Dialect` (see `base`) for its requests,
and a `Decoder` and an `Encoder` (see `codec`) for its replies. To add an API, write such a folder and list
its dialect in `DIALECTS`.
"""

from proxy.dialects.base import Dialect
from proxy.dialects.chat.request import Chat
from proxy.dialects.jsontree import Json
from proxy.dialects.messages.request import Messages
from proxy.dialects.responses.request import Responses

__all__ = ["CHAT", "DIALECTS", "EVERY_CAP", "MESSAGES", "RESPONSES", "Dialect", "guess_dialect"]

CHAT, RESPONSES, MESSAGES = Chat(), Responses(), Messages()
DIALECTS: tuple[Dialect, ...] = (CHAT, RESPONSES, MESSAGES)

EVERY_CAP = frozenset(name for dialect in DIALECTS for name in dialect.fields.caps)
"""The names of the fields that cap a reply in any API."""


def guess_dialect(body: Json) -> Dialect:
    """Return the API of a saved request, which has no URL path to tell it by."""
    return next((dialect for dialect in DIALECTS if dialect.recognises(body)), CHAT)
