"""The last day as JSON, which `elbowroom report` prints and the status page draws."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

from proxy.conversation.conversations import Conversation, Conversations
from proxy.dialects.jsontree import Json
from proxy.names import shortened
from proxy.status.activity import Activity
from proxy.status.event_log import DAY, Diary, Event, Kind
from proxy.upstream.router import Router

_GONE_AFTER = 600  # seconds after a call; an agent that is away for longer has died, or waits for its user
_NOUNS = {
    Kind.FAILED: ("failed request", "failed requests"),
    Kind.UNMENDED: ("unusable reply", "unusable replies"),
    Kind.LOOP: ("loop", "loops"),
    Kind.WRITE_STOPPED: ("stopped write", "stopped writes"),
    Kind.HELD: ("wait for a server", "waits for a server"),
    Kind.FALLBACK: ("turn on the fallback", "turns on the fallback"),
    Kind.MOVED: ("move", "moves"),
    Kind.CUT: ("cut", "cuts"),
    Kind.READ_AGAIN: ("repeated read", "repeated reads"),
    Kind.CONTINUED: ("continued reply", "continued replies"),
    Kind.MENDED: ("mended reply", "mended replies"),
    Kind.RESUMED: ("reply that outlived its server", "replies that outlived their server"),
    Kind.PAUSED: ("paused reply", "paused replies"),
    Kind.QUEUED: ("long wait", "long waits"),
    Kind.HUNG_UP: ("hang-up", "hang-ups"),
}


@dataclass(frozen=True)
class Day:
    router: Router
    conversations: Conversations
    activity: Activity

    def report(self) -> Json:
        recent = sorted(self._recent(), key=lambda one: one.id)
        return {
            "time": round(time.time(), 1),
            "trouble": self.trouble(),
            "conversations": [self.of(conversation) for conversation in recent],
        }

    def of(self, conversation: Conversation) -> Json:
        diary, place = self.activity.diary(conversation), conversation.place
        totals = diary.totals
        return {
            "id": conversation.id,
            "agent": conversation.agent,
            "model": shortened(place.model),
            "route": place.route,
            "server": place.server or None,
            "one_shot": conversation.is_one_shot,
            "is_running": bool(conversation.requests),
            "began": round(conversation.began, 1),
            "last_seen": round(conversation.last_seen, 1),
            "turn_count": conversation.turn_count,
            "ending": self.ending(conversation),
            "advice": conversation.advice and conversation.advice.sentence,
            "totals": dict(totals),
            "summary": ", ".join(
                f"{totals[kind]:,} {nouns[totals[kind] > 1]}"
                for kind, nouns in _NOUNS.items()
                if totals[kind]
            ),
            "is_complete": diary.is_complete,
            "events": [_as_json(event) for event in diary.events],
        }

    def ending(self, conversation: Conversation) -> Json | None:
        """None while a request is under way."""
        ending = _ending(conversation, self.activity.diary(conversation))
        return _as_json(ending) if ending else None

    def trouble(self, most: int | None = None) -> list[Json]:
        """Of all conversations and servers, the latest first."""
        found = sorted(self._trouble(), key=lambda each: -each[0].last_time)[:most]
        return [_as_json(event) | {"agent": agent, "conversation": number} for event, agent, number in found]

    def _trouble(self) -> Iterator[tuple[Event, str | None, int | None]]:
        now, refusals = time.time(), self.activity.refusals
        for conversation in self._recent():
            diary = self.activity.diary(conversation)
            events, ending = diary.trouble, _ending(conversation, diary)
            if ending and ending.is_trouble:
                if events and (events[-1].kind, events[-1].turn, events[-1].count) == (
                    ending.kind,
                    ending.turn,
                    1,
                ):
                    events.pop()  # the ending says the same
                events.append(ending)
            yield from ((event, conversation.agent, conversation.id) for event in events)
        for (agent, _), failed in zip(refusals, refusals.values(), strict=True):
            if failed.time >= now - DAY:
                event = Event(Kind.REFUSED, f"Refused{failed.in_words}", is_trouble=True, count=failed.count)
                yield replace(event, time=failed.time, last_time=failed.time), agent, None
        # An outage before the first request, as when a server starts with the proxy, has troubled nobody.
        since = max(now - DAY, min((one.began for one in self.conversations.latest()), default=now))
        for server in dict.fromkeys(each for route in self.router.routes.values() for each in route.servers):
            for outage in server.health.outages:
                if (end := outage.end or now) >= since:
                    words = f"The server at {server.link.root} {'was' if outage.end else 'is'} down."
                    event = Event(Kind.OUTAGE, words, is_trouble=True, seconds=end - outage.start)
                    yield replace(event, time=outage.start, last_time=end), None, None

    def _recent(self) -> list[Conversation]:
        since = time.time() - DAY
        return [one for one in self.conversations.latest() if one.requests or one.last_seen >= since]


def _ending(conversation: Conversation, diary: Diary) -> Event | None:
    if conversation.requests or (ending := diary.ending) is None:
        return None
    is_gone = ending.kind is Kind.CALLED and time.time() - ending.time >= _GONE_AFTER
    return replace(ending, is_trouble=True) if is_gone else ending


def _as_json(event: Event) -> Json:
    measures = [f"{event.count:,} times"] * (event.count > 1)
    if event.seconds is not None:
        measures.append(_duration(event.seconds) + " in all" * (event.count > 1))
    return {
        "kind": event.kind,
        "is_trouble": event.is_trouble,
        "time": round(event.time, 1),
        "last_time": round(event.last_time, 1),
        "turn": event.turn,
        "count": event.count,
        "seconds": event.seconds and round(event.seconds, 1),
        "text": f"{event.text.removesuffix('.')} ({', '.join(measures)})." if measures else event.text,
    }


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"
