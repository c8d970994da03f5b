"""The three APIs as they are on the wire: chat completions, Responses and Messages.

Every mock server of the lab and of the tests writes its replies with this package. It imports nothing from
`proxy/`, because it is used to judge the proxy's own decoders and encoders.

    requests                   turns a chat history into a request in any of the APIs
    writer                     `Said` describes a reply, and a `Writer` turns it into a body or a stream
    chat, responses, messages  the writer of each API
    client                     sends a request and reads the answer as it arrives
"""

from lab.wire.chat import ChatWriter
from lab.wire.messages import MessagesWriter
from lab.wire.requests import request
from lab.wire.responses import ResponsesWriter
from lab.wire.writer import Json, Said, Writer, sse

CHAT, RESPONSES, MESSAGES = ChatWriter(), ResponsesWriter(), MessagesWriter()
WRITERS = {writer.name: writer for writer in (CHAT, RESPONSES, MESSAGES)}
WRITERS_BY_PATH = {writer.path: writer for writer in WRITERS.values()}
PATHS = {name: writer.path for name, writer in WRITERS.items()}

__all__ = [
    "CHAT",
    "MESSAGES",
    "PATHS",
    "RESPONSES",
    "WRITERS",
    "WRITERS_BY_PATH",
    "Json",
    "Said",
    "Writer",
    "request",
    "sse",
]
