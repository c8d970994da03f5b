"""The report of the last day, which `elbowroom report` prints and the status page draws."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from proxy.conversation.conversations import Conversation, Conversations
from proxy.names import shortened
from proxy.status import schema
from proxy.status.activity import Activity
from proxy.status.event_log import DAY, Event
from proxy.status.schema import EventKind
from proxy.upstream.router import Router

# An agent that has not sent a call's result after this long has died, or is waiting for its user.
_RESULT_OVERDUE_SECONDS = 600
# The singular and the plural of each kind that a summary counts, in the summary's order.
_NOUNS = {
    EventKind.FAILED: ("failed request", "failed requests"),
    EventKind.UNMENDED: ("unusable reply", "unusable replies"),
    EventKind.LOOP: ("loop", "loops"),
    EventKind.WRITE_STOPPED: ("stopped write", "stopped writes"),
    EventKind.HELD: ("wait for a server", "waits for a server"),
    EventKind.FALLBACK: ("turn on the fallback", "turns on the fallback"),
    EventKind.MOVED: ("move", "moves"),
    EventKind.CUT: ("cut", "cuts"),
    EventKind.READ_AGAIN: ("repeated read", "repeated reads"),
    EventKind.CONTINUED: ("continued reply", "continued replies"),
    EventKind.MENDED: ("mended reply", "mended replies"),
    EventKind.RESUMED: ("reply that outlived its server", "replies that outlived their server"),
    EventKind.PAUSED: ("paused reply", "paused replies"),
    EventKind.QUEUED: ("long wait", "long waits"),
    EventKind.HUNG_UP: ("hang-up", "hang-ups"),
}


@dataclass(frozen=True)
class Reporter:
    router: Router
    conversations: Conversations
    activity: Activity

    def report(self) -> schema.Report:
        recent = sorted(self._recent_conversations(), key=lambda conversation: conversation.id)
        return schema.Report(time.time(), self.trouble(), [self.report_on(each) for each in recent])

    def report_on(self, conversation: Conversation) -> schema.ConversationReport:
        event_log, place = self.activity.event_log(conversation), conversation.place
        events = [_published(event) for event in event_log.events]
        totals: Counter[EventKind] = Counter()
        for event in events:
            totals[event.kind] += event.count
        return schema.ConversationReport(
            id=conversation.id,
            agent=conversation.agent,
            model=shortened(place.model),
            route=place.route,
            server=place.server or None,
            one_shot=conversation.is_one_shot,
            is_running=bool(conversation.requests),
            began=conversation.began,
            last_seen=conversation.last_seen,
            turn_count=conversation.turn_count,
            ending=self.ending(conversation),
            advice=conversation.advice.sentence if conversation.advice else None,
            totals=dict(totals),
            summary=_summary(totals),
            is_complete=event_log.is_complete,
            events=events,
        )

    def ending(self, conversation: Conversation) -> schema.Event | None:
        """Say how the conversation's last request ended, or give None while a request is under way."""
        ending = self.activity.event_log(conversation).ending
        if conversation.requests or ending is None:
            return None
        is_overdue = ending.kind is EventKind.CALLED and time.time() - ending.time >= _RESULT_OVERDUE_SECONDS
        return _published(replace(ending, is_trouble=True) if is_overdue else ending)

    def trouble(self) -> list[schema.Trouble]:
        """List the trouble of all conversations and servers, the latest first."""
        found = [*self._trouble_of_conversations(), *self._refusals(), *self._outages()]
        return sorted(found, key=lambda trouble: -trouble.last_time)

    def _trouble_of_conversations(self) -> Iterator[schema.Trouble]:
        for conversation in self._recent_conversations():
            events = [_published(event) for event in self.activity.event_log(conversation).trouble]
            if (ending := self.ending(conversation)) and ending.is_trouble:
                events = [*schema.without_restated(events, ending), ending]
            for event in events:
                yield schema.Trouble(conversation.agent, conversation.id, **vars(event))

    def _refusals(self) -> Iterator[schema.Trouble]:
        for agent, failed in self.activity.refusals:
            if failed.time >= time.time() - DAY:
                text = failed.in_words("Refused")
                event = Event(EventKind.REFUSED, text, is_trouble=True, count=failed.count)
                event.time = event.last_time = failed.time
                yield schema.Trouble(agent, None, **vars(_published(event)))

    def _outages(self) -> Iterator[schema.Trouble]:
        now = time.time()
        # An outage before the first request, as when a server starts with the proxy, has troubled nobody.
        first_request = min((each.began for each in self.conversations.latest()), default=now)
        servers = dict.fromkeys(server for route in self.router.routes.values() for server in route.servers)
        for server in servers:
            for outage in server.health.outages:
                if (end := outage.end or now) >= max(now - DAY, first_request):
                    text = f"The server at {server.link.root} {'was' if outage.end else 'is'} down."
                    event = Event(EventKind.OUTAGE, text, is_trouble=True, seconds=end - outage.start)
                    event.time, event.last_time = outage.start, end
                    yield schema.Trouble(None, None, **vars(_published(event)))

    def _recent_conversations(self) -> list[Conversation]:
        since = time.time() - DAY
        return [each for each in self.conversations.latest() if each.requests or each.last_seen >= since]


def _summary(totals: Counter[EventKind]) -> str:
    return ", ".join(
        f"{totals[kind]:,} {singular if totals[kind] == 1 else plural}"
        for kind, (singular, plural) in _NOUNS.items()
        if totals[kind]
    )


def _published(event: Event) -> schema.Event:
    """Convert an event for the JSON, where its text also gives its count and its length."""
    measures = [f"{event.count:,} times"] if event.count > 1 else []
    if event.seconds is not None:
        duration = _duration(event.seconds)
        measures.append(f"{duration} in all" if event.count > 1 else duration)
    return schema.Event(
        kind=event.kind,
        is_trouble=event.is_trouble,
        time=event.time,
        last_time=event.last_time,
        turn=event.turn,
        count=event.count,
        seconds=event.seconds,
        text=f"{event.text.removesuffix('.')} ({', '.join(measures)})." if measures else event.text,
    )


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"
