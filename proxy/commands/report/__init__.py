"""`elbowroom report`: the last day of a running proxy, in plain words and with the trouble first.

The proxy writes the sentences, so the status page says the same. This package fetches and prints them.
"""

from proxy.commands.connect.endpoint import ask_proxy, checked_key, root_of
from proxy.commands.report import layout
from proxy.dialects.jsontree import Json
from proxy.errors import CommandError

__all__ = ["fetch", "lines_of_run", "report"]


def report(url: str, key: str | None, *, run: str | None = None, in_full: bool = True) -> str:
    """Unless it is `in_full`, only the latest of each conversation's events are listed."""
    return "\n".join(layout.whole(fetch(url, key, run), in_full=in_full))


def lines_of_run(url: str, key: str | None, run: str) -> list[str]:
    """A few lines on how the agent of an `elbowroom run` has fared. There are none if it never asked."""
    return layout.brief(fetch(url, key, run))


def fetch(url: str, key: str | None, run: str | None = None) -> Json:
    day = ask_proxy(root_of(url), checked_key(key), "/elbowroom/report.json")
    if not (isinstance(day, dict) and {"time", "trouble", "conversations"} <= day.keys()):
        raise CommandError(f"{url} gave no report; check that it is Elbowroom")
    return day if run is None else _of_run(day, run)


def _of_run(day: Json, run: str) -> Json:
    """The run's own conversations and refusals, and the outages since it began."""

    def is_own(item: Json) -> bool:
        return bool((item["agent"] or "").rpartition("/")[2] == run)

    own = list(filter(is_own, day["conversations"]))
    began = min((conversation["began"] for conversation in own), default=float("inf"))
    trouble = [
        event
        for event in day["trouble"]
        if is_own(event) or (not event["agent"] and event["last_time"] >= began)
    ]
    return day | {"conversations": own, "trouble": trouble}
