"""The proxy's state at one moment, as the JSON that the status page draws.

It holds numbers and names, and no prompt text or key. Names of agents, models and tools are the clients' own
text.
"""

import time
from collections import defaultdict
from dataclasses import asdict, dataclass

from proxy.dialects.jsontree import Json
from proxy.pipeline.conversations import Conversation, Conversations, Turn
from proxy.status import cuts, upstreams
from proxy.status.activity import Activity
from proxy.status.failures import FailedRequest
from proxy.status.standing import Standing, standings
from proxy.upstream.router import Router

CONVERSATIONS_SHOWN = 50
_LEAST_NEW_SHOWN = 10  # beside those that have continued


@dataclass(frozen=True)
class Status:
    router: Router
    conversations: Conversations
    activity: Activity
    is_dry_run: bool

    async def snapshot(self) -> Json:
        await self.router.watch()
        routes, known = self.router.routes.values(), self.conversations.latest()
        requests = standings(self.activity.under_way(), {pool for route in routes for pool in route.pools})
        own: defaultdict[Conversation, list[Standing]] = defaultdict(list)
        for standing in requests:
            own[standing.request.job.conversation].append(standing)
        refusals = self.activity.refusals
        return {
            "time": round(time.time(), 1),
            "dry_run": self.is_dry_run,
            "upstreams": [upstreams.describe(route, requests) for route in routes],
            "refusals": [
                {"agent": agent} | _failure(failed)
                for (agent, _), failed in zip(refusals, refusals.values(), strict=True)
            ],
            "conversations_known": len(known),
            "conversations": [
                _conversation(one, own[one], self.activity.failures.get(one)) for one in _shown(known)
            ],
        }

    def cut(self, cut_id: str) -> Json | None:
        records = (record for one in self.conversations.latest() for record in one.cuts.latest)
        return next((cuts.with_map(record) for record in records if record.id == cut_id), None)


def _shown(known: list[Conversation]) -> list[Conversation]:
    """One-shot requests, however many, take no place from a conversation that has continued."""
    # One that has been in a long prefill is not the latest, and is the one that people look for.
    known = sorted(known, key=lambda one: not one.requests)
    continued = [one for one in known if one.has_continued][:CONVERSATIONS_SHOWN]
    new = sorted((one for one in known if not one.has_continued), key=_is_one_shot)
    shown = {*continued, *new[: max(CONVERSATIONS_SHOWN - len(continued), _LEAST_NEW_SHOWN)]}
    return [one for one in known if one in shown]


def _is_one_shot(conversation: Conversation) -> bool:
    """An agent's first request has tools, and a request for a title has none."""
    return not (
        conversation.has_continued or conversation.lineage.latest.has_tools or conversation.cuts.count
    )


def _conversation(conversation: Conversation, requests: list[Standing], failed: FailedRequest | None) -> Json:
    budget, sent, turns, history = (
        conversation.budget,
        conversation.sent,
        conversation.turns,
        conversation.cuts,
    )
    request = max(requests, key=lambda standing: standing.is_running, default=None)
    # The fixed part is an estimate, and the prompt may be a measurement.
    fixed = min(sent.fixed, sent.tokens) if sent else 0
    cut_turns = {record.turn for record in history.latest if record.before is not None}
    return {
        "id": conversation.id,
        "agent": conversation.agent,
        "route": conversation.route,
        "model": conversation.model[: upstreams.LONGEST_NAME],
        "server": conversation.server.link.root if conversation.server else None,
        "one_shot": _is_one_shot(conversation),
        "state": "idle" if request is None else "running" if request.is_running else "waiting",
        "request": request and _request(request),
        "failure": failed and _failure(failed),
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
        "prefill": prefill and asdict(prefill),
    }


def _turn(turn: Turn, follows_a_cut: bool) -> Json:
    """The request that made a cut may have been interrupted, and then its retry is the turn that has it."""
    misses = [{"cause": miss.cause, "tokens": miss.tokens, "text": miss.sentence} for miss in turn.misses]
    compacted = turn.compacted or follows_a_cut
    return {"prompt": turn.prompt, "cached": turn.cached, "compacted": compacted, "misses": misses}


def _failure(failed: FailedRequest) -> Json:
    return asdict(failed) | {"time": round(failed.time, 1)}
