"""Behind a mock of SMG, with the answers of version 1.13.0. `lab fleet smg` runs the real one."""

import pytest

from proxy.upstream.kinds.smg import may_ask
from proxy.upstream.link import Link
from tests.support import acts
from tests.support.proxy import changes, kinds
from tests.support.upstream import Upstream
from tests.support.wires import CHAT, TEXT, user

KEY = "x-smg-routing-key"


def own_error(status, code):
    return acts.answer(
        {"error": {"code": code, "message": "No."}}, status, headers={"x-smg-error-code": code}
    )


class SMG(Upstream):
    def __init__(self):
        super().__init__()
        self.workers, self.owner = [], "self_hosted"

    def add(self, url, model="m", **card):
        self.workers.append({"url": url, "models": [{"id": model, **card}], "is_healthy": True})

    def unscripted(self, request):
        if request.path == "/v1/models":
            names = {worker["models"][0]["id"] for worker in self.workers}
            return acts.answer({"data": [{"id": name, "owned_by": self.owner} for name in names]})
        if request.path == "/workers":
            return acts.answer({"workers": self.workers})
        return self.usually if request.kind else own_error(404, "unknown_url")


@pytest.fixture
async def smg(start):
    gateway = await start(SMG)
    gateway.add("grpc://worker:50051", context_length=4096)
    return gateway


async def test_the_window_is_the_smallest_among_the_models_workers(smg, upstream, cloud, serve, log):
    upstream.window = 2048
    await cloud.stop()
    for url in (upstream.url, cloud.url, "http://[broken", "http://127.0.0.1:port"):
        smg.add(url)
    smg.add("grpc://other:50051", "small", context_length=512)
    proxy = await serve(upstream=smg.url, api_key="for-smg-alone")

    listed = {
        entry["id"]: entry["context_length"] for entry in (await proxy.get("/v1/models")).json()["data"]
    }
    await proxy.ask(CHAT)

    assert (listed, log.requests[0]["window"]) == ({"m": 2048, "small": 512}, 2048)
    assert {(asked.path, asked.headers.get("authorization")) for asked in upstream.received} == {
        ("/v1/models", None)
    }


def test_the_loopback_of_another_machine_is_not_looked_for_on_this_one():
    far, near = Link("http://gateway.example:30000"), Link("http://localhost:30000")
    assert [may_ask("http://127.0.0.1:8080", gateway) for gateway in (far, near)] == [False, True]
    assert may_ask("http://gpu1.example:8080", far)


async def test_a_conversation_keeps_its_routing_key_through_a_cut(wire, smg, serve):
    proxy = await serve(upstream=smg.url)

    answers = [await proxy.ask(wire, wire.work(steps)) for steps in (0, 1, 30, 31)]
    await proxy.ask(wire, [user("Another task")])
    await proxy.ask(wire, wire.work(32), headers={KEY: "mine"})

    *ours, other, clients = [asked.headers[KEY] for asked in smg.asked]
    assert "compact" in kinds(answers[2])
    assert (len(set(ours)), other in ours, clients) == (1, False, "mine")


async def test_a_provider_gets_no_routing_key(smg, serve):
    smg.owner = "openai"
    await (await serve(upstream=smg.url)).ask(CHAT)
    assert KEY not in smg.asked[0].headers


async def test_a_fleet_with_no_worker_left_gives_way_to_the_fallback(smg, cloud, serve):
    smg.usually = own_error(500, "call_upstream_connection_failed")
    fleet = {"upstream": smg.url, "models": "*", "fallback": "cloud"}
    proxy = await serve(routes={"fleet": fleet, "cloud": {"upstream": cloud.url}}, fallback_after=0)
    answer = await proxy.ask(CHAT)
    assert CHAT.text(answer) == TEXT and "fallback:cloud" in changes(answer)
    assert KEY not in cloud.asked[0].headers


async def test_the_doctor_examines_each_server_of_a_route(smg, upstream, examine):
    upstream.window = 8192
    report = await examine(upstream=[smg.url, upstream.url])
    assert "SMG answers" in report and "The window is 4,096" in report and "The window is 8,192" in report
