"""The report as text for a terminal. Times are in this machine's time zone."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from proxy.names import printable
from proxy.status.schema import ConversationReport, Event, Report, Trouble, without_restated

_TROUBLE_IN_BRIEF, _CONVERSATIONS_IN_BRIEF = 4, 3
_LATEST_TROUBLE, _LATEST_EVENTS = 30, 10


def full_text(report: Report, *, all_events: bool) -> str:
    """Lay out the whole report. Without `all_events`, each list has only its latest events."""
    trouble, agents = report.trouble, _agents(report)
    if not (trouble or report.conversations):
        return "No request has come in the last day."
    shown = trouble if all_events else trouble[:_LATEST_TROUBLE]
    lines = ["Trouble, the latest first" if trouble else "There was no trouble in the last day."]
    lines += _indented([*_rows(shown, report.time), *_left_out(len(trouble) - len(shown))])
    for conversation in agents:
        lines += ["", _title(conversation), *_indented(_details(conversation, report.time, all_events))]
    if others := len(report.conversations) - len(agents):
        verb = "was" if others == 1 else "were"
        lines += ["", f"There {verb} also {_counted(others, 'one-shot request')}."]
    return "\n".join(map(printable, lines))


def brief_lines(report: Report) -> list[str]:
    """Give the few lines with which `elbowroom run` ends. There are none if no request has come."""
    trouble = report.trouble[:_TROUBLE_IN_BRIEF]
    lines = list(_rows(trouble, report.time, with_agents=False))
    if earlier := len(report.trouble) - len(trouble):
        lines.append(f"There was more trouble before that ({earlier:,}).")
    for conversation in _agents(report)[:_CONVERSATIONS_IN_BRIEF]:
        ending = conversation.ending
        good_ending = f" {ending.text}" if ending and not ending.is_trouble else ""
        lines.append(f"#{conversation.id}: {_totals(conversation, report.time)}{good_ending}")
    return [printable(line) for line in lines]


def _agents(report: Report) -> list[ConversationReport]:
    """List the conversations, the latest first. One-shot requests show only if there is nothing else."""
    latest = sorted(report.conversations, key=lambda conversation: -conversation.last_seen)
    return [each for each in latest if not each.one_shot] or latest[:_CONVERSATIONS_IN_BRIEF]


def _title(conversation: ConversationReport) -> str:
    where = f" at {conversation.server}" if conversation.server else ""
    model = conversation.model or "an unnamed model"
    return f"{conversation.agent} #{conversation.id}: {model} on {conversation.route}{where}"


def _details(conversation: ConversationReport, now: float, all_events: bool) -> Iterator[str]:
    ending = conversation.ending
    events = without_restated(conversation.events, ending) if ending else conversation.events
    shown = events if all_events else events[-_LATEST_EVENTS:]
    yield _totals(conversation, now)
    if conversation.advice:
        yield conversation.advice
    if not conversation.is_complete:
        yield "The day had more events than are kept, so the earliest are missing."
    yield from _left_out(len(events) - len(shown))
    yield from _rows([*shown, ending] if ending else shown, now)
    if conversation.is_running:
        yield "A request is under way."


def _totals(conversation: ConversationReport, now: float) -> str:
    turns = _counted(conversation.turn_count, "turn")
    when = _span(conversation.began, conversation.last_seen, now)
    return f"{turns} ({when}), {conversation.summary}." if conversation.summary else f"{turns} ({when})."


def _rows(events: Sequence[Event], now: float, *, with_agents: bool = True) -> Iterator[str]:
    times = [_span(event.time, event.last_time, now) for event in events]
    width = max(map(len, times), default=0)
    for when, event in zip(times, events, strict=True):
        label = _label(event, with_agents) if isinstance(event, Trouble) else ""
        yield f"{when:<{width}}  {label}{event.text}"


def _label(trouble: Trouble, with_agent: bool) -> str:
    """Say whose trouble it is, as in "pi #1: "."""
    names = [trouble.agent] if with_agent and trouble.agent else []
    if trouble.conversation:
        names.append(f"#{trouble.conversation}")
    return f"{' '.join(names)}: " if names else ""


def _span(start: float, end: float, now: float) -> str:
    first, last = _clock(start, now), _clock(end, now)
    return first if first == last else f"{first} to {last}"


def _clock(time: float, now: float) -> str:
    moment, today = (datetime.fromtimestamp(each).astimezone() for each in (time, now))
    return f"{moment:%H:%M}" if moment.date() == today.date() else f"{moment:%b %d %H:%M}"


def _left_out(count: int) -> list[str]:
    return [f"(--all lists {_counted(count, 'earlier event')})"] if count else []


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]
