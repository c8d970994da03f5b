"""The log's two formats.

Whatever a client chose, such as a model's name, stays within its own field, and only a record can start a
line. An exception is logged as its type and its frames, because its own text could quote a prompt or a key.
"""

import json
import logging
import re
import traceback
from datetime import UTC, datetime

_OURS = "elbowroom"
_BARE = re.compile(r"[\w.,:/>@\[\]-]+", re.ASCII)


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        when, message = self.formatTime(record, "%Y-%m-%d %H:%M:%S"), _message(record)
        if not message.isprintable():
            message = "\n    ".join(map(_printable, message.splitlines()))
        facts = "".join([f" {name}={_spelled(fact)}" for name, fact in getattr(record, "facts", {}).items()])
        return f"{when} {record.levelname} {message}{facts}"


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        when = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": when, "level": record.levelname.lower(), "message": _message(record)}
        return json.dumps(line | getattr(record, "facts", {}))


def configure(log_format: str, level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter() if log_format == "json" else TextFormatter())
    # The libraries' chatter would show URLs and headers.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)  # or they would be lines that are not JSON
    logging.getLogger(_OURS).setLevel(level.upper())


def _message(record: logging.LogRecord) -> str:
    message = record.getMessage()
    if record.name != _OURS:
        message = message.strip().partition("\n")[0]  # asyncio goes on to quote the exception
    if record.exc_info and (error := record.exc_info[1]):
        message += f": {type(error).__name__}\n{''.join(traceback.format_tb(error.__traceback__))}"
    return message


def _printable(line: str) -> str:
    return line if line.isprintable() else line.encode("unicode_escape").decode()


def _spelled(fact: object) -> str:
    text = (",".join(fact) or "none") if isinstance(fact, list) else str(fact)
    return text if _BARE.fullmatch(text) else json.dumps(text)
