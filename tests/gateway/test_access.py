"""Client keys, web pages, and where each credential goes."""

import base64

import pytest

from proxy.settings import Settings
from tests.support import acts
from tests.support.wires import CHAT, MESSAGES, TEXT, Said

KEYS = {"alice": "client-key-alice", "bob": "client-key-bob"}
ALICE = {"authorization": "Bearer client-key-alice"}
OWN = {"authorization": "Bearer the-clients-own"}
SECRET = "sk-upstream-secret"
BROWSER = {"user-agent": "Mozilla/5.0"}


def credentials(upstream):
    return {request.headers.get("authorization") for request in upstream.received}


async def test_a_client_key_names_its_agent_and_goes_no_further(wire, upstream, serve, log):
    proxy = await serve(client_keys=KEYS, forward_authorization=True)

    assert wire.text(await proxy.ask(wire, headers=ALICE)) == TEXT
    assert wire.text(await proxy.ask(wire, headers={"x-api-key": KEYS["bob"]})) == TEXT

    assert [line["agent"] for line in log.requests] == ["alice", "bob"]
    assert "client-key" not in str([request.headers for request in upstream.received]) + log.text


@pytest.mark.parametrize(("keys", "agent"), [({}, "pi-3f9a2c"), (KEYS, "alice/pi-3f9a2c")])
async def test_a_run_in_the_base_url_names_its_agent_and_goes_no_further(keys, agent, upstream, serve, log):
    proxy = await serve(client_keys=keys)

    assert CHAT.text(await proxy.post(f"/run/pi-3f9a2c{CHAT.path}", CHAT.body(), ALICE)) == TEXT
    assert (await proxy.get("/run/pi-3f9a2c/v1/models", ALICE)).status_code == 200
    assert (await proxy.get("/run/pi-3f9a2c/v1/models")).status_code == (401 if keys else 200)

    assert [line["agent"] for line in log.requests] == [agent]
    assert not [request for request in upstream.received if "pi-3f9a2c" in request.path]


@pytest.mark.parametrize("headers", [{}, {"authorization": "Bearer wrong"}, {"authorization": "Bearer"}])
async def test_without_a_client_key_only_health_answers(headers, upstream, serve):
    proxy = await serve(client_keys=KEYS)

    for path in (CHAT.path, MESSAGES.path, "/v1/embeddings"):
        assert (await proxy.post(path, CHAT.body(), headers)).status_code == 401, path
    for path in ("/v1/models", "/props", "/metrics", "/elbowroom/"):
        assert (await proxy.get(path, headers)).status_code == 401, path

    assert (await proxy.get("/health", headers)).json() == {"status": "ok"}
    assert (await proxy.post("/health", CHAT.body(), headers)).status_code == 405
    assert upstream.received == []


async def test_a_key_that_a_browser_remembers_opens_only_the_status_paths(upstream, serve):
    basic = {"authorization": "Basic " + base64.b64encode(b"anyone:client-key-bob").decode()}
    proxy = await serve(client_keys=KEYS)

    assert (await proxy.get("/metrics", basic)).status_code == 200
    assert (await proxy.ask(CHAT, headers=basic)).status_code == 401
    assert (await proxy.get("/metrics-of-the-upstream", basic)).status_code == 401
    assert upstream.received == []


async def test_a_single_upstream_gets_the_clients_key_in_discovery_and_counting_too(upstream, serve, log):
    upstream.as_llama(4096)
    upstream.key = "the-clients-own"
    proxy = await serve()

    assert CHAT.text(await proxy.ask(CHAT, CHAT.work(12), headers=OWN)) == TEXT

    assert {"/props", "/apply-template", "/tokenize"} <= {request.path for request in upstream.received}
    assert credentials(upstream) == {OWN["authorization"]}
    assert upstream.key not in log.text


async def test_a_client_with_a_wrong_key_does_not_hide_the_window_from_others(upstream, serve, log):
    upstream.as_llama(4096)
    upstream.key = "the-clients-own"
    proxy = await serve()

    answers = [await proxy.ask(CHAT, headers=headers) for headers in ({}, OWN, {"authorization": "x"}, OWN)]

    assert [answer.status_code for answer in answers] == [401, 200, 401, 200]
    assert log.requests[1]["window"] == log.requests[3]["window"] == 4096


async def test_of_several_routes_only_one_that_asks_gets_the_clients_key(upstream, cloud, serve):
    routes = {
        "local": {"upstream": upstream.url, "models": ["m"]},
        "cloud": {"upstream": cloud.url, "models": ["big"], "forward_authorization": True},
    }
    proxy = await serve(routes=routes)

    for model in ("m", "big"):
        await proxy.ask(CHAT, model=model, headers=OWN | {"x-api-key": "other", "cookie": "a=b"})
    await proxy.get("/v1/models", OWN)

    assert (credentials(upstream), credentials(cloud)) == ({None}, {OWN["authorization"]})
    assert not {"x-api-key", "cookie"} & upstream.asked[0].headers.keys()
    assert "cookie" not in cloud.asked[0].headers


async def test_a_routes_key_takes_the_place_of_the_clients(whole, upstream, serve):
    proxy = await serve(api_key=SECRET, headers={"X-Title": "Elbowroom"})
    await proxy.ask(whole, headers=OWN)
    (asked,) = upstream.asked
    assert credentials(upstream) == {f"Bearer {SECRET}"}
    assert asked.headers.get("x-api-key") == (SECRET if whole is MESSAGES else None)
    assert asked.headers["x-title"] == "Elbowroom"


async def test_a_routes_key_is_lent_only_to_inference_and_the_model_list(upstream, serve):
    lent = ["POST /v1/embeddings", "POST /v1/completions", "POST /v1/messages/count_tokens"]
    lent += ["GET /v1/models", "GET /v1/models/org/name", "GET /v1/models/org%2Fname"]
    withheld = ["GET /v1/files", "GET /slots", "GET /v1/responses/resp_1", "GET /v1/chat/completions"]
    withheld += ["DELETE /v1/models/name", "POST /models/load", "POST /v1/embeddings/../files"]
    withheld += ["GET /v1/models/../files", "GET /v1/models/%2e%2e/files", "GET /v1/models/..%2Ffiles"]
    proxy = await serve(api_key=SECRET, headers={"x-token": SECRET})

    for request in lent + withheld:
        await (await proxy.dial(f"{request} HTTP/1.0\r\n\r\n".encode())).rest()

    probes = ("/props", "/api/ps", "/api/v1/models")  # the proxy's own, for the model list
    keyed = [SECRET in str(request.headers) for request in upstream.received if request.path not in probes]
    assert keyed == [True] * (len(lent) + 1) + [False] * len(
        withheld
    )  # one looks for the completion's window


async def test_a_redirect_is_not_followed(upstream, cloud, serve):
    upstream.will(acts.answer(b"", 307, headers={"location": cloud.url + CHAT.path}))
    proxy = await serve(api_key=SECRET)
    assert (await proxy.ask(CHAT)).status_code == 307
    assert cloud.received == []


@pytest.mark.parametrize("held", [{"api_key": SECRET}, {"headers": {"Authorization": f"Token {SECRET}"}}])
async def test_a_key_that_the_upstream_quotes_reaches_no_client_and_no_log(held, upstream, serve, log):
    error = {"message": f"Incorrect API key provided: {SECRET}"}
    refusal = acts.answer({"error": error}, 401)
    streamed = type(CHAT)(streams=True)
    first, late = streamed.error_event(error), streamed.events(Said())[:3]
    upstream.will(refusal, acts.stream(first), acts.stream(*late, first))
    upstream.will(refusal, refusal, at="/v1/models")
    upstream.will(refusal, at="/v1/embeddings")
    proxy = await serve(**held)

    answers = [await proxy.ask(wire) for wire in (CHAT, streamed, streamed)]
    answers += [await proxy.get("/v1/models"), await proxy.post("/v1/embeddings", {})]

    assert all("provided: [redacted]" in answer.text for answer in answers)
    assert SECRET not in log.text


async def test_a_key_in_the_upstreams_url_is_in_no_error(upstream, serve, log):
    await upstream.stop()
    proxy = await serve(upstream=f"{upstream.url}/v1?key={SECRET}")
    answer = await proxy.ask(CHAT)
    assert answer.status_code == 503
    assert SECRET not in answer.text + log.text


async def test_a_key_in_the_upstreams_url_is_lent_and_hidden_like_any_other(upstream, serve):
    proxy = await serve(upstream=f"{upstream.url}/v1?api-version=1&key={SECRET}")
    upstream.will(acts.reject(f"The key {SECRET} has expired", 401))

    refused = await proxy.ask(CHAT)
    await proxy.post("/v1/embeddings", {})
    await proxy.get("/v1/files")

    chat, embeddings, files = (asked.target for asked in upstream.received[-3:])
    assert chat.endswith(SECRET) and embeddings.endswith(SECRET)
    assert files == "/v1/files?api-version=1"
    assert SECRET not in refused.text
    with pytest.raises(ValueError, match="client_keys"):
        Settings(host="0.0.0.0", upstream=f"https://example.test/v1?key={SECRET}")


def test_a_proxy_that_holds_a_key_needs_client_keys_beyond_loopback():
    with pytest.raises(ValueError, match="client_keys"):
        Settings(host="0.0.0.0", api_key=SECRET)
    assert Settings(host="0.0.0.0", api_key=SECRET, client_keys=KEYS).client_keys


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://foreign.example"},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
        {"sec-fetch-site": "cross-site", "sec-fetch-mode": "no-cors"},
        {"host": "rebound.example", "origin": "http://rebound.example"},
        {"host": "rebound.example", **BROWSER},
        {"host": "app.example", "origin": "https://foreign.example"},
    ],
    ids=str,
)
async def test_a_foreign_web_page_is_refused(headers, upstream, serve):
    proxy = await serve(allowed_origins=["https://app.example"])
    answers = [await proxy.ask(CHAT, headers=headers), await proxy.get("/props", headers)]
    assert [answer.status_code for answer in answers] == [403, 403]
    assert not any("access-control-allow-origin" in answer.headers for answer in answers)
    assert upstream.received == []


async def test_our_own_page_and_programs_under_any_host_name_may_call(serve):
    proxy = await serve()
    for headers in ({"origin": proxy.url, **BROWSER}, {"host": "gpu.example.org"}):
        assert CHAT.text(await proxy.ask(CHAT, headers=headers)) == TEXT


async def test_an_allowed_origin_gets_our_cors_headers(upstream, serve):
    page = {"origin": "https://app.example", "sec-fetch-site": "cross-site"}
    proxy = await serve(allowed_origins=["https://App.example/"], client_keys=KEYS)

    preflight = await proxy.http.options(CHAT.path, headers=page | {"access-control-request-method": "POST"})
    answer = await proxy.ask(CHAT, headers=page | ALICE)

    assert (preflight.status_code, answer.status_code) == (200, 200)
    assert answer.headers.get_list("access-control-allow-origin") == ["https://app.example"]
    assert "origin" not in upstream.asked[0].headers


async def test_the_upstreams_cors_headers_and_cookies_are_dropped(wire, upstream, serve):
    headers = {"Access-Control-Allow-Origin": "*", "Set-Cookie": "a=b", "X-Elbowroom-Changes": "forged"}
    upstream.usually = acts.reply(headers=headers)
    upstream.will(acts.answer({}, headers=headers), at="/slots")
    proxy = await serve()

    for answer in (await proxy.ask(wire), await proxy.get("/slots")):
        assert not {"access-control-allow-origin", "set-cookie"} & answer.headers.keys()
        assert "forged" not in answer.headers.get("x-elbowroom-changes", "")
    assert "cookie" not in upstream.received[-1].headers


async def test_a_browser_is_told_where_the_key_goes_and_its_icon_needs_none(serve, upstream):
    proxy = await serve(client_keys="coder=client-secret")
    page, icon = await proxy.get("/elbowroom/", {"accept": "text/html"}), await proxy.get("/favicon.ico")
    assert (page.status_code, page.headers["www-authenticate"].split()[0]) == (401, "Basic")
    assert "password" in page.text
    assert (icon.status_code, icon.headers["content-type"], upstream.received) == (200, "image/svg+xml", [])
