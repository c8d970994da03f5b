"""The paths under /elbowroom, and what the JSON says."""

import asyncio
import json
import re

import pytest

from proxy.status.snapshot import CONVERSATIONS_SHOWN

TEXT = "The aardvark reads one more file and finds nothing in it. "


async def chat(client, messages, agent="tester", **fields):
    body = json.dumps({"model": "small", "messages": messages} | fields)
    response = await client.post("/v1/chat/completions", content=body, headers={"user-agent": agent})
    assert response.status_code == 200, response.text
    return response


def user(text):
    return {"role": "user", "content": text}


async def status(client):
    return (await client.get("/elbowroom/status.json")).json()


async def test_the_bare_path_leads_to_the_page(client):
    response = await client.get("/elbowroom", follow_redirects=True)
    assert (response.url.path, response.status_code) == ("/elbowroom/", 200)


async def test_the_page_is_whole_and_locked_down(client):
    page = await client.get("/elbowroom/")
    policy = page.headers["content-security-policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
    for link in re.findall(r'(?:src|href)="(.*?)"', page.text):
        assert "//" not in link
        assert (await client.get(page.url.join(link))).status_code == 200


@pytest.mark.parametrize(
    ("method", "path", "expected"),
    [
        ("GET", "/elbowroom/nothing", 404),
        ("GET", "/elbowroom/status.json/", 404),
        ("GET", "/elbowroom/..%2fpage.py", 404),
        ("GET", "/elbowroom/cuts/0123.json", 404),
        ("GET", "/elbowroom/report/one.json", 404),
        ("GET", "/elbowroom/turns/1/-1.json", 404),
        ("GET", "/elbowroomy", 404),
        ("GET", "/favicon.ico", 200),
        ("HEAD", "/elbowroom/", 200),
        ("HEAD", "/metrics", 200),
        ("HEAD", "/health", 200),
        ("POST", "/elbowroom/status.json", 405),
        ("POST", "/metrics", 405),
        ("POST", "/health", 405),
    ],
)
async def test_our_own_paths_never_reach_the_upstream(client, provider, method, path, expected):
    assert (await client.request(method, path)).status_code == expected
    assert provider.seen == []


async def test_before_any_request_there_are_only_routes(client, provider):
    found = await status(client)
    [upstream] = found["upstreams"]
    assert (found["dry_run"], found["conversations_known"], found["conversations"]) == (False, 0, [])
    assert upstream.items() >= {"route": "default", "url": provider.url, "running": 0, "waiting": 0}.items()
    assert (upstream["models"], upstream["servers"][0]["health"]) == ([], "unknown")


async def test_a_conversation_is_shown_as_the_client_saw_it(client):
    messages, expected = [{"role": "system", "content": TEXT * 20}], []
    for turn in range(12):
        messages.append(user(f"{turn}. {TEXT * 30}"))
        response = await chat(client, messages, x_flavour="secret sauce")
        messages.append(response.json()["choices"][0]["message"])
        prompt = response.json()["usage"]["prompt_tokens"]
        compacted = "compact:" in response.headers["x-elbowroom-changes"]
        expected.append({"prompt": prompt, "cached": prompt // 2, "compacted": compacted})

    found = await status(client)
    [conversation], [model] = found["conversations"], found["upstreams"][0]["models"]
    assert [{name: turn[name] for name in expected[0]} for turn in conversation["turns"]] == expected
    assert any(turn["compacted"] for turn in expected)
    assert conversation["fixed"] + conversation["history"] == conversation["prompt"] == prompt
    assert prompt + conversation["reserve"] <= conversation["window"] == 4096
    assert (model["window_source"], model["rules"]) == ("discovered", ["strip x_flavour"])
    assert model["estimate_error"]["samples"] == 12
    assert not re.search("aardvark|secret", json.dumps(found))


async def test_the_queue_shows_who_runs_and_who_waits(client, provider):
    async def states():
        return {each["agent"]: each["state"] for each in (await status(client))["conversations"]}

    requests = []
    async with asyncio.timeout(20):
        for agent, state in (("first", "running"), ("second", "waiting")):
            requests.append(asyncio.create_task(chat(client, [user(TEXT * 100)], agent, user="held")))
            while (await states()).get(agent) != state:
                await asyncio.sleep(0.01)
    [upstream] = (await status(client))["upstreams"]
    assert (upstream["running"], upstream["waiting"]) == (1, 1)
    assert 'elbowroom_waiting_requests{route="default"} 1.0' in (await client.get("/metrics")).text

    provider.released.set()
    await asyncio.gather(*requests)
    assert await states() == {"first": "idle", "second": "idle"}


async def test_many_conversations_with_odd_names_keep_it_small(client):
    for number in range(CONVERSATIONS_SHOWN + 5):
        await chat(client, [user(f"Task {number}")], model="\ud83d" + "m" * 1000)
    found = await status(client)
    assert found["conversations_known"] == len(found["conversations"]) + 5 == CONVERSATIONS_SHOWN + 5
    assert found["conversations"][0]["model"] == "\ud83d" + "m" * 59 + "…" + "m" * 59
