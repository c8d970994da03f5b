"""The report's JSON as lines for a terminal. Times are in this machine's zone."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from proxy.dialects.jsontree import Json
from proxy.names import printable

_TROUBLE_IN_BRIEF, _CONVERSATIONS_IN_BRIEF = 4, 3
_SAME = ("kind", "turn", "count")
_LATEST_TROUBLE, _LATEST_EVENTS = 30, 10


def whole(day: Json, *, in_full: bool) -> list[str]:
    trouble, agents = day["trouble"], _agents(day)
    if not (trouble or day["conversations"]):
        return ["No request has come in the last day."]
    shown = trouble if in_full else trouble[:_LATEST_TROUBLE]
    lines = ["Trouble, the latest first" if trouble else "There was no trouble in the last day."]
    lines += _indented([*_rows(shown, day["time"]), *_left_out(len(trouble) - len(shown))])
    for conversation in agents:
        lines += ["", _title(conversation), *_indented(list(_story(conversation, day["time"], in_full)))]
    if others := len(day["conversations"]) - len(agents):
        lines += [
            "",
            f"There {'was' if others == 1 else 'were'} also {_counted(others, 'one-shot request')}.",
        ]
    return [printable(line) for line in lines]


def brief(day: Json) -> list[str]:
    trouble = day["trouble"][:_TROUBLE_IN_BRIEF]
    lines = list(_rows(trouble, day["time"], names_agents=False))
    if earlier := len(day["trouble"]) - len(trouble):
        lines.append(f"There was more trouble before that ({earlier:,}).")
    for conversation in _agents(day)[:_CONVERSATIONS_IN_BRIEF]:
        ending = conversation["ending"]
        said = f" {ending['text']}" if ending and not ending["is_trouble"] else ""
        lines.append(f"#{conversation['id']}: {_totals(conversation, day['time'])}{said}")
    return [printable(line) for line in lines]


def _agents(day: Json) -> list[Json]:
    """The latest first. One-shot requests are left out, unless there are only a few and nothing else."""
    latest = sorted(day["conversations"], key=lambda conversation: -conversation["last_seen"])
    return [one for one in latest if not one["one_shot"]] or latest[:_CONVERSATIONS_IN_BRIEF]


def _title(conversation: Json) -> str:
    where = f" at {conversation['server']}" if conversation["server"] else ""
    model = conversation["model"] or "an unnamed model"
    return f"{conversation['agent']} #{conversation['id']}: {model} on {conversation['route']}{where}"


def _story(conversation: Json, now: float, in_full: bool) -> Iterator[str]:
    events, ending = conversation["events"], conversation["ending"]
    if ending and ending["is_trouble"] and events and all(events[-1][name] == ending[name] for name in _SAME):
        events = events[:-1]  # the ending says the same
    shown = events if in_full else events[-_LATEST_EVENTS:]
    yield _totals(conversation, now)
    if conversation["advice"]:
        yield conversation["advice"]
    if not conversation["is_complete"]:
        yield "The day had more events than are kept, so the earliest are missing."
    yield from _left_out(len(events) - len(shown))
    yield from _rows([*shown, ending] if ending else shown, now)
    if conversation["is_running"]:
        yield "A request is under way."


def _totals(conversation: Json, now: float) -> str:
    turns = _counted(conversation["turn_count"], "turn")
    when = _span(conversation["began"], conversation["last_seen"], now)
    return f"{turns} ({when}){conversation['summary'] and ', '}{conversation['summary']}."


def _rows(events: Sequence[Json], now: float, *, names_agents: bool = True) -> Iterator[str]:
    times = [_span(event["time"], event["last_time"], now) for event in events]
    width = max(map(len, times), default=0)
    for when, event in zip(times, events, strict=True):
        number = f"#{event['conversation']}" if event.get("conversation") else None
        who = " ".join(filter(None, [event.get("agent") if names_agents else None, number]))
        yield f"{when:<{width}}  {who and f'{who}: '}{event['text']}"


def _span(start: float, end: float, now: float) -> str:
    first, last = _clock(start, now), _clock(end, now)
    return first if first == last else f"{first} to {last}"


def _clock(time: float, now: float) -> str:
    moment, today = (datetime.fromtimestamp(each).astimezone() for each in (time, now))
    return f"{moment:%H:%M}" if moment.date() == today.date() else f"{moment:%b %d %H:%M}"


def _left_out(count: int) -> list[str]:
    return [f"(--all lists {_counted(count, 'earlier event')})"] if count else []


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _indented(lines: Sequence[str]) -> list[str]:
    return [f"  {line}" for line in lines]
