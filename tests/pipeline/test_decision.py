"""The decision with no socket, and an attempt with no client."""

from proxy.compactor.memory import Cuts
from proxy.errors import unavailable
from proxy.pipeline import loop
from proxy.pipeline.attempt import Job, Replied, Round, Unavailable
from proxy.pipeline.conversations import Conversations
from proxy.pipeline.decision import decide
from proxy.pipeline.outcome import Journal
from proxy.settings import Settings
from proxy.upstream.link import Link
from proxy.upstream.route import Route
from proxy.upstream.server import Server
from tests.agents import request_of, user

DOWN = Unavailable(unavailable("Down."))


def servers_at(*urls):
    return [Server(Link(url), max_queue=1) for url in urls]


def test_each_server_is_tried_once_while_they_are_down():
    first, second = servers = servers_at("http://127.0.0.1:1", "http://127.0.0.1:2")
    rounds = [Round(first, None, DOWN), Round(second, None, DOWN)]
    assert decide(rounds[:1], servers).avoid == {first}
    assert decide(rounds, servers) is None


async def test_a_job_with_no_client_moves_on_from_a_server_that_is_down(upstream, cloud):
    await upstream.stop()
    settings, request, journal = Settings(), request_of([user("Go.")]), Journal()
    route = Route("both", settings.all_routes["default"], servers_at(upstream.url, cloud.url), False)
    conversation = Conversations().recognise(request.thread, "nobody", route.name, "m", 0)
    job = Job(settings, route, request, False, [], "", 0, conversation, Cuts())

    result = await loop.run(job, journal, None)

    for server in route.servers:
        await server.close()
    assert isinstance(result, Replied)
    assert (len(cloud.asked), journal.replays, conversation.turn_count) == (1, ["Unavailable"], 1)
