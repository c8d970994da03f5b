"""`elbowroom report`: the last day of a running proxy, in plain words and with the trouble first.

The proxy writes the sentences, so the status page says the same. This package fetches and prints them.
"""

import json
from dataclasses import replace

from pydantic import TypeAdapter, ValidationError

from proxy.commands.connect.endpoint import ask_proxy, checked_key, root_of
from proxy.errors import CommandError
from proxy.status.schema import Report

_REPORT = TypeAdapter(Report)


def fetch(url: str, key: str | None) -> Report:
    try:
        return _REPORT.validate_python(ask_proxy(root_of(url), checked_key(key), "/elbowroom/report.json"))
    except ValidationError:
        raise CommandError(f"{url} gave no report; check that it is this version of Elbowroom") from None


def as_json(report: Report) -> str:
    return json.dumps(_REPORT.dump_python(report, mode="json"), indent=2)


def of_run(report: Report, run: str) -> Report:
    """Narrow a report to one `elbowroom run`: its conversations and refusals, and outages since it began."""

    def is_own(agent: str | None) -> bool:
        return agent is not None and agent.rpartition("/")[2] == run

    conversations = [each for each in report.conversations if is_own(each.agent)]
    began = min((each.began for each in conversations), default=float("inf"))
    trouble = [
        event
        for event in report.trouble
        if is_own(event.agent) or (not event.agent and event.last_time >= began)
    ]
    return replace(report, conversations=conversations, trouble=trouble)
