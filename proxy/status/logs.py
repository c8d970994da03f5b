"""The log's two formats. Whatever a client chose, such as a model's name, stays within its own field."""

import json
import logging
import re
from datetime import UTC, datetime

_BARE = re.compile(r"[\w.,:/>@\[\]-]+", re.ASCII)


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        facts = "".join([f" {name}={_spelled(fact)}" for name, fact in getattr(record, "facts", {}).items()])
        return f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {record.levelname} {super().format(record)}{facts}"


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        when = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": when, "level": record.levelname.lower(), "message": super().format(record)}
        return json.dumps(line | getattr(record, "facts", {}))


def configure(log_format: str, level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter() if log_format == "json" else TextFormatter())
    # The libraries' chatter would show URLs and headers.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("elbowroom").setLevel(level.upper())


def _spelled(fact: object) -> str:
    text = (",".join(fact) or "none") if isinstance(fact, list) else str(fact)
    return text if _BARE.fullmatch(text) else json.dumps(text)
