"""Which of the servers that are fit for a request gets it.

A conversation stays with the server that has its cache, until `moving` finds that waiting there costs more.
It returns to a server that it had to leave, if that evens the load. A new conversation goes to the least
loaded server that has room for its prompt.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from time import monotonic

from proxy.pipeline.attempt import Job
from proxy.upstream.route import Route
from proxy.upstream.server import Server


def place(job: Job, route: Route, servers: Sequence[Server]) -> Server:
    """Choose one of `servers`. They belong to `route`, which is the job's own or its fallback."""
    if len(servers) == 1:
        return servers[0]
    conversation, now = job.conversation, monotonic()
    home, origin = conversation.server, conversation.displaced_from
    if home and home in servers:
        # Without this, a server that was restarted would stand idle for as long as the agents run.
        if origin and origin in servers and origin.load.agents(now) + 1 < home.load.agents(now):
            return origin
        return home
    windows = {server: window_of(job, route, server) for server in servers}
    largest, size = max(windows.values()), job.request.history.weight
    roomy = [
        server
        for server, window in windows.items()
        if window in (largest, math.inf) or size <= window - route.policy.usual_reserve(int(window))
    ]
    return min(roomy, key=lambda server: server.load.rank(_is_agent(job), now))


def larger_than(job: Job, server: Server) -> list[Server]:
    """The route's servers that are up, and may take a prompt that is too long for this one."""
    window = window_of(job, job.route, server)
    return [
        other
        for other in job.route.servers
        if other.health.is_up and window_of(job, job.route, other) > window
    ]


def window_of(job: Job, route: Route, server: Server) -> float:
    """The server's window for this job. One that is not known yet counts as endless."""
    return route.settings.context_window or server.known_window(job.request.model) or math.inf


def with_routing_key(job: Job, server: Server) -> Job:
    """Add the header by which a router keeps a conversation on one server, unless the client sent it."""
    header = server.kind.routing_header
    if header is None or header in dict(job.headers):
        return job
    return replace(job, headers=[*job.headers, (header, job.conversation.routing_key.encode())])


@contextmanager
def counted_in_load(job: Job, server: Server) -> Iterator[None]:
    """Make the server the conversation's own, and count the request in its load meanwhile."""
    conversation, is_agent = job.conversation, _is_agent(job)
    if (last := conversation.server) and last is not server:
        conversation.anchor = None  # it was measured by another server's tokenizer and template
        conversation.needless_wait = 0
        if server is conversation.displaced_from:
            conversation.displaced_from = None
        elif not last.health.is_up:
            conversation.displaced_from = conversation.displaced_from or last
        if conversation.id not in last.load.running:
            last.load.forget(conversation.id)
    conversation.server = server
    server.load.arrive(conversation.id, is_agent, monotonic())
    try:
        yield
    finally:
        server.load.leave(conversation.id, is_agent, monotonic())


def _is_agent(job: Job) -> bool:
    return job.conversation.has_continued or job.request.history.has_tools
