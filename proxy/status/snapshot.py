"""The proxy's state at one moment, as the status.json that the page draws."""

import asyncio
import time
from collections import defaultdict
from dataclasses import asdict

from proxy.conversation.conversations import Conversation, Conversations
from proxy.names import shortened
from proxy.settings import Settings
from proxy.status import cuts, schema, upstreams
from proxy.status.activity import Activity
from proxy.status.phases import RequestState, states_of
from proxy.status.report import Reporter
from proxy.upstream.router import Router
from proxy.upstream.server import Server

CONVERSATIONS_SHOWN = 50
_NEW_CONVERSATIONS_SHOWN = 10  # even if conversations that have continued take all the places
_TROUBLE_SHOWN = 50
_WINDOW_CHECK_INTERVAL, _WINDOW_CHECK_WAIT = 1, 0.25  # seconds


class Snapshots:
    def __init__(
        self, settings: Settings, router: Router, conversations: Conversations, activity: Activity
    ) -> None:
        self._settings, self._router = settings, router
        self._conversations, self._activity = conversations, activity
        self._reporter = Reporter(router, conversations, activity)
        self._started = time.time()
        self._window_checks: dict[Server, tuple[float, asyncio.Task[None]]] = {}
        """When each server was last asked for its window, and the task that asked."""

    async def take(self) -> schema.Status:
        await self._router.watch()
        await self._check_windows()
        routes, known = self._router.routes.values(), self._conversations.latest()
        pools = {pool for route in routes for pool in route.pools}
        requests = states_of(self._activity.active_requests, pools)
        by_conversation: defaultdict[Conversation, list[RequestState]] = defaultdict(list)
        for state in requests:
            by_conversation[state.request.job.conversation].append(state)
        return schema.Status(
            time=time.time(),
            started=round(self._started, 3),
            dry_run=self._settings.dry_run,
            upstreams=[upstreams.describe(route, requests) for route in routes],
            refusals=[schema.Refusal(**asdict(each), agent=agent) for agent, each in self._activity.refusals],
            conversations_known=len(known),
            conversations=[self._conversation(each, by_conversation[each]) for each in _shown(known)],
            trouble=self._reporter.trouble()[:_TROUBLE_SHOWN],
            recording=bool(self._settings.record),
        )

    async def _check_windows(self) -> None:
        """Ask the servers for their windows, which a restart may have changed.

        An answer that is slow to come shows in the next snapshot.
        """
        now, tasks = time.monotonic(), []
        for route in self._router.routes.values():
            for server in route.servers:
                asked_at, task = self._window_checks.get(server, (0.0, None))
                is_due = task is None or (task.done() and now - asked_at >= _WINDOW_CHECK_INTERVAL)
                if is_due and server.can_look_again:
                    task = asyncio.create_task(server.discovery.look_again(route.headers([])))
                    self._window_checks[server] = now, task
                    tasks.append(task)
        if tasks:
            await asyncio.wait(tasks, timeout=_WINDOW_CHECK_WAIT)

    def _conversation(self, conversation: Conversation, requests: list[RequestState]) -> schema.Conversation:
        budget, sent, cut_history = conversation.budget, conversation.sent, conversation.cuts
        active = max(requests, key=lambda state: state.is_running, default=None)
        failed = self._activity.failures.get(conversation)
        # The fixed part is an estimate, so it can exceed a prompt that the server has counted.
        fixed = min(sent.fixed, sent.tokens) if sent else 0
        place = (active.request.journal.place if active else None) or conversation.place
        is_on_fallback = place.route != conversation.route
        return schema.Conversation(
            id=conversation.id,
            agent=conversation.agent,
            route=conversation.route,
            model=shortened(conversation.model),
            server=place.server or None,
            fallback=schema.Fallback(place.route, shortened(place.model)) if is_on_fallback else None,
            one_shot=conversation.is_one_shot,
            state="idle" if active is None else "running" if active.is_running else "waiting",
            request=_request(active) if active else None,
            advice=conversation.advice.sentence if conversation.advice else None,
            seconds_ago=0 if active else max(round(time.time() - conversation.last_seen), 0),
            window=budget.window if budget else sent.window if sent else None,
            trigger=budget.trigger if budget else None,
            reserve=budget.reserve if budget else None,
            prompt=sent.tokens if sent else None,
            fixed=fixed if sent else None,
            history=sent.tokens - fixed if sent else None,
            turn_count=conversation.turn_count,
            turns=_turns(conversation),
            cut_count=cut_history.count,
            cuts=[cuts.listed(cut, in_force=cut is cut_history.in_force) for cut in cut_history.latest],
            failure=schema.Failure(**asdict(failed)) if failed else None,
            ending=self._reporter.ending(conversation),
            revision=self._activity.event_log(conversation).revision,
        )


def _shown(known: list[Conversation]) -> list[Conversation]:
    """Choose the conversations to list. One-shot requests take no place from one that has continued."""
    # Busy conversations come first, because one in a long prefill is no longer among the latest.
    known = sorted(known, key=lambda each: not each.requests)
    continued = [each for each in known if each.has_continued][:CONVERSATIONS_SHOWN]
    new = sorted((each for each in known if not each.has_continued), key=lambda each: each.is_one_shot)
    places_for_new = max(CONVERSATIONS_SHOWN - len(continued), _NEW_CONVERSATIONS_SHOWN)
    shown = {*continued, *new[:places_for_new]}
    return [each for each in known if each in shown]


def _request(state: RequestState) -> schema.Request:
    journal = state.request.journal
    return schema.Request(
        phase=state.phase,
        seconds=round(time.monotonic() - journal.arrived),
        waited=round(journal.held + journal.queued),
        prefill=journal.prefill.look() if journal.prefill and state.phase == "sent" else None,
    )


def _turns(conversation: Conversation) -> list[schema.Turn]:
    # If the request that made a cut was interrupted, its retry is the first turn to use the cut.
    first_uses = {cut.first_used for cut in conversation.cuts.latest if cut.before is not None}
    first_number = conversation.turn_count - len(conversation.turns) + 1
    return [
        schema.Turn(
            time=turn.time,
            server=turn.place.server,
            prompt=turn.prompt,
            cached=turn.cached,
            compacted=turn.compacted or number in first_uses,
            misses=[schema.CacheMiss(miss.cause, miss.tokens, miss.sentence) for miss in turn.misses],
        )
        for number, turn in enumerate(conversation.turns, first_number)
    ]
