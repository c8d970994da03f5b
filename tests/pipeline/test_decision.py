"""A job with no client."""

from proxy.compactor.memory import Cuts
from proxy.conversation.conversations import Conversations
from proxy.pipeline import loop
from proxy.pipeline.attempt import Job, Replied
from proxy.pipeline.outcome import Journal
from proxy.reply.reply import Reply
from proxy.settings import Settings
from proxy.upstream.link import Link
from proxy.upstream.route import Route
from proxy.upstream.server import Server
from tests.agents import request_of, user


def servers_at(*urls):
    return [Server(Link(url), max_queue=1) for url in urls]


async def test_a_job_with_no_client_moves_on_from_a_server_that_is_down(upstream, cloud):
    await upstream.stop()
    settings, request, journal = Settings(), request_of([user("Go.")]), Journal()
    route = Route("both", settings.all_routes["default"], servers_at(upstream.url, cloud.url), False)
    conversation = Conversations().recognise(request.timeline, "nobody", route.name, "m", 0)
    job = Job(settings, route, request, False, [], "", 0, conversation, Cuts())

    result = await loop.run(job, journal, Reply(request), None)

    for server in route.servers:
        await server.close()
    assert isinstance(result, Replied)
    assert (len(cloud.asked), journal.replays, conversation.turn_count) == (1, ["Unavailable"], 1)
