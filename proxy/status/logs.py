"""The log's two formats, text and JSON.

Text that a client chose, such as a model's name, can't leave its field or start a line of its own. An
exception is logged as its type and its frames, because its message could quote a prompt or a key.
"""

import json
import logging
import re
import traceback
from datetime import UTC, datetime

_OUR_LOGGER = "elbowroom"
_NEEDS_NO_QUOTES = re.compile(r"[\w.,:/>@\[\]-]+", re.ASCII)


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        when, message = self.formatTime(record, "%Y-%m-%d %H:%M:%S"), _message(record)
        if not message.isprintable():
            message = "\n    ".join(map(_printable, message.splitlines()))
        facts = "".join(
            [f" {name}={_field_value(fact)}" for name, fact in getattr(record, "facts", {}).items()]
        )
        return f"{when} {record.levelname} {message}{facts}"


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        when = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": when, "level": record.levelname.lower(), "message": _message(record)}
        return json.dumps(line | getattr(record, "facts", {}))


def configure(log_format: str, level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter() if log_format == "json" else TextFormatter())
    # Below WARNING, the libraries would log URLs and headers.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)  # otherwise Python's warnings would bypass the format
    logging.getLogger(_OUR_LOGGER).setLevel(level.upper())


def _message(record: logging.LogRecord) -> str:
    message = record.getMessage()
    if record.name != _OUR_LOGGER:
        message = message.strip().partition("\n")[0]  # asyncio's later lines quote the exception
    if record.exc_info and (error := record.exc_info[1]):
        message += f": {type(error).__name__}\n{''.join(traceback.format_tb(error.__traceback__))}"
    return message


def _printable(line: str) -> str:
    return line if line.isprintable() else line.encode("unicode_escape").decode()


def _field_value(fact: object) -> str:
    text = (",".join(fact) or "none") if isinstance(fact, list) else str(fact)
    return text if _NEEDS_NO_QUOTES.fullmatch(text) else json.dumps(text)
