"""What /metrics counts, and that no client can add a series to it."""

from prometheus_client.parser import text_string_to_metric_families


async def scrape(client):
    families = text_string_to_metric_families((await client.get("/metrics")).text)
    return {
        (
            sample.name.removeprefix("elbowroom_"),
            *(sample.labels[name] for name in sorted(sample.labels)),
        ): sample.value
        for family in families
        for sample in family.samples
    }


async def chat(client, agent="tester", **fields):
    body = {"model": "small", "messages": [{"role": "user", "content": "Hello there. " * 20}]} | fields
    return await client.post("/v1/chat/completions", json=body, headers={"user-agent": agent})


async def test_rare_events_are_counted_from_zero(client):
    series = await scrape(client)
    assert series["changes_total", "compact", "default"] == series["cut_off_replies_total", "default"] == 0


async def test_requests_are_counted_by_how_they_ended(client):
    usage = (await chat(client, x_flavour=1)).json()["usage"]
    await chat(client, user="unlucky")
    await client.post("/v1/responses", content="not JSON")

    series = await scrape(client)
    assert {key[1:]: value for key, value in series.items() if key[0] == "requests_total"} == {
        ("chat", "ok", "default"): 1,
        ("chat", "upstream_error", "default"): 1,
        ("responses", "invalid_request", "none"): 1,
    }
    assert series["changes_total", "strip", "default"] == 1
    assert series["replays_total", "RejectedParameters", "default"] == 1
    assert series["tokens_total", "prompt", "default"] == usage["prompt_tokens"]
    assert series["tokens_total", "cached", "default"] == usage["prompt_tokens_details"]["cached_tokens"]
    assert series["estimate_error_ratio_count", "default"] == 1
    assert series["running_requests", "default"] == series["claimed_tokens", "default"] == 0


async def test_cache_misses_are_counted_with_their_tokens(client):
    """This provider always has half of a prompt cached."""
    history = [{"role": "user", "content": "Hello there. " * 800}]
    first = (await chat(client, messages=history)).json()["usage"]
    history += [{"role": "assistant", "content": "Done."}, {"role": "user", "content": "Go on."}]
    cached = (await chat(client, messages=history)).json()["usage"]["prompt_tokens_details"]["cached_tokens"]

    series = await scrape(client)
    assert series["cache_misses_total", "unknown", "default"] == 1
    assert series["cache_miss_tokens_total", "unknown", "default"] == first["prompt_tokens"] - cached
    assert series["cache_misses_total", "cut", "default"] == 0


async def test_a_flood_of_names_adds_no_series(client):
    async def flood(numbers):
        for n in numbers:
            fields = {"model": f"model-{n}", f"x_field_{n}": n, "max_tokens": 5000 + n}
            assert (await chat(client, f"agent-{n}", **fields)).status_code == 200
            await client.get(f"/path-{n}")
        return await scrape(client)

    few, many = await flood(range(2)), await flood(range(2, 100))
    assert many.keys() == few.keys()
    assert many["changes_total", "strip", "default"] == many["changes_total", "cap", "default"] == 100
