"""The proxy's state at one moment, as the JSON that the status page draws.

It holds numbers and names, and no prompt text or key. Names of agents, models and tools are the clients' own
text.
"""

import asyncio
import time
from collections import defaultdict
from dataclasses import asdict, dataclass, field

from proxy.conversation.conversations import Conversation, Conversations, Turn
from proxy.dialects.jsontree import Json
from proxy.names import shortened
from proxy.status import cuts, upstreams
from proxy.status.activity import Activity
from proxy.status.failures import FailedRequest
from proxy.status.phases import Standing, standings
from proxy.status.report import Day
from proxy.upstream.router import Router
from proxy.upstream.server import Server

CONVERSATIONS_SHOWN = 50
_LEAST_NEW_SHOWN = 10  # beside those that have continued
_TROUBLE_SHOWN = 50
_LOOK_AGAIN_SECONDS, _QUICK_LOOK_SECONDS = 1, 0.25


@dataclass(frozen=True)
class Status:
    router: Router
    conversations: Conversations
    activity: Activity
    is_dry_run: bool
    started: float = field(default_factory=time.time)
    _looks: dict[Server, tuple[float, asyncio.Task[None]]] = field(default_factory=dict)
    """The latest question about each server's window, and when it was asked."""

    @property
    def day(self) -> Day:
        return Day(self.router, self.conversations, self.activity)

    async def snapshot(self) -> Json:
        await self.router.watch()
        await self._look_again()
        routes, known = self.router.routes.values(), self.conversations.latest()
        requests = standings(self.activity.under_way(), {pool for route in routes for pool in route.pools})
        own: defaultdict[Conversation, list[Standing]] = defaultdict(list)
        for standing in requests:
            own[standing.request.job.conversation].append(standing)
        refusals = self.activity.refusals
        return {
            "time": round(time.time(), 1),
            "started": round(self.started, 3),
            "dry_run": self.is_dry_run,
            "upstreams": [upstreams.describe(route, requests) for route in routes],
            "refusals": [
                {"agent": agent} | _failure(failed)
                for (agent, _), failed in zip(refusals, refusals.values(), strict=True)
            ],
            "conversations_known": len(known),
            "conversations": [self._conversation(one, own[one]) for one in _shown(known)],
            "trouble": self.day.trouble(_TROUBLE_SHOWN),
        }

    def conversation(self, number: str) -> Conversation | None:
        return next((one for one in self.conversations.latest() if str(one.id) == number), None)

    def cut(self, cut_id: str) -> Json | None:
        records = (record for one in self.conversations.latest() for record in one.cuts.latest)
        return next((cuts.with_map(record) for record in records if record.id == cut_id), None)

    async def _look_again(self) -> None:
        """A server may have been restarted with another window. A slow answer shows the next time."""
        now, asked = time.monotonic(), []
        for route in self.router.routes.values():
            for server in route.servers:
                last = self._looks.get(server)
                is_due = last is None or (last[1].done() and now - last[0] >= _LOOK_AGAIN_SECONDS)
                if is_due and server.can_look_again:
                    asked.append(asyncio.create_task(server.look_again(route.headers([]))))
                    self._looks[server] = now, asked[-1]
        if asked:
            await asyncio.wait(asked, timeout=_QUICK_LOOK_SECONDS)

    def _conversation(self, conversation: Conversation, requests: list[Standing]) -> Json:
        failed = self.activity.failures.get(conversation)
        return _conversation(conversation, requests) | {
            "failure": failed and _failure(failed),
            "ending": self.day.ending(conversation),
            "revision": self.activity.diary(conversation).revision,
        }


def _shown(known: list[Conversation]) -> list[Conversation]:
    """One-shot requests, however many, take no place from a conversation that has continued."""
    # One that has been in a long prefill is not the latest, and is the one that people look for.
    known = sorted(known, key=lambda one: not one.requests)
    continued = [one for one in known if one.has_continued][:CONVERSATIONS_SHOWN]
    new = sorted((one for one in known if not one.has_continued), key=lambda one: one.is_one_shot)
    shown = {*continued, *new[: max(CONVERSATIONS_SHOWN - len(continued), _LEAST_NEW_SHOWN)]}
    return [one for one in known if one in shown]


def _conversation(conversation: Conversation, requests: list[Standing]) -> Json:
    budget, sent, turns, history = (
        conversation.budget,
        conversation.sent,
        conversation.turns,
        conversation.cuts,
    )
    request = max(requests, key=lambda standing: standing.is_running, default=None)
    # The fixed part is an estimate, and the prompt may be a measurement.
    fixed = min(sent.fixed, sent.tokens) if sent else 0
    cut_turns = {record.first_used for record in history.latest if record.before is not None}
    place = (request and request.request.journal.place) or conversation.place
    is_on_fallback = place.route != conversation.route
    return {
        "id": conversation.id,
        "agent": conversation.agent,
        "route": conversation.route,
        "model": shortened(conversation.model),
        "server": place.server or None,
        "fallback": {"route": place.route, "model": shortened(place.model)} if is_on_fallback else None,
        "one_shot": conversation.is_one_shot,
        "state": "idle" if request is None else "running" if request.is_running else "waiting",
        "request": request and _request(request),
        "advice": conversation.advice and conversation.advice.sentence,
        "seconds_ago": 0 if request else max(round(time.time() - conversation.last_seen), 0),
        "window": budget.window if budget else sent and sent.window,
        "trigger": budget.trigger if budget else None,
        "reserve": budget.reserve if budget else None,
        "prompt": sent and sent.tokens,
        "fixed": sent and fixed,
        "history": sent and sent.tokens - fixed,
        "turn_count": conversation.turn_count,
        "turns": [
            _turn(turn, number in cut_turns)
            for number, turn in enumerate(turns, conversation.turn_count - len(turns) + 1)
        ],
        "cut_count": history.count,
        "cuts": [
            cuts.in_brief(record) | {"in_force": record is history.in_force} for record in history.latest
        ],
    }


def _request(standing: Standing) -> Json:
    journal = standing.request.journal
    prefill = journal.prefill.look() if journal.prefill and standing.phase == "sent" else None
    return {
        "phase": standing.phase,
        "seconds": round(time.monotonic() - journal.arrived),
        "waited": round(journal.held + journal.queued),
        "prefill": prefill and asdict(prefill),
    }


def _turn(turn: Turn, follows_a_cut: bool) -> Json:
    """The request that made a cut may have been interrupted, and then its retry is the turn that has it."""
    misses = [{"cause": miss.cause, "tokens": miss.tokens, "text": miss.sentence} for miss in turn.misses]
    compacted = turn.compacted or follows_a_cut
    return {
        "time": round(turn.time, 1),
        "server": turn.place.server,
        "prompt": turn.prompt,
        "cached": turn.cached,
        "compacted": compacted,
        "misses": misses,
    }


def _failure(failed: FailedRequest) -> Json:
    return asdict(failed) | {"time": round(failed.time, 1)}
