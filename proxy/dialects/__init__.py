"""The wire formats. Nothing is translated between them, or rebuilt from known fields.

Outside this package, only `param_filter` and `diagnosis` look into a chat request's JSON. They find any field
by its name or path, and are told a dialect's own by its `Fields`.
"""

from proxy.dialects.base import Dialect, objects
from proxy.dialects.chat.request import Chat
from proxy.dialects.jsontree import Json
from proxy.dialects.messages.request import Messages
from proxy.dialects.responses.request import Responses

__all__ = ["CHAT", "DIALECTS", "MESSAGES", "RESPONSES", "Dialect", "guess_dialect"]

CHAT, RESPONSES, MESSAGES = Chat(), Responses(), Messages()
DIALECTS: tuple[Dialect, ...] = (CHAT, RESPONSES, MESSAGES)


def guess_dialect(body: Json) -> Dialect:
    """For a saved request, which has no path to go by."""
    if "input" in body and "messages" not in body:
        return RESPONSES
    blocks = (block for message in objects(body.get("messages")) for block in objects(message.get("content")))
    is_messages = "system" in body or any(
        block.get("type") in ("tool_use", "tool_result") for block in blocks
    )
    return MESSAGES if is_messages else CHAT
