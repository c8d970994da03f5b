"""Both log formats, from a running proxy at debug level: one line a request, and nothing private in any."""

import json
import logging
import re
import time

import httpx
import pytest

from lab.processes import elbowroom
from proxy.status.logs import JsonFormatter, TextFormatter

FORGERY = 'm"\r\n2030-01-01 00:00:00 INFO request status=200\u2028\x1b[2J\x85\ud83d'
PRIVATE = "aardvark"
LONG = [
    {"role": role, "content": f"The {PRIVATE} takes step {step}. " * 60}
    for step in range(12)
    for role in ("user", "assistant")
][:-1]
BODIES = [
    {},
    {"messages": LONG},
    {"messages": [{"role": "user", "content": f"{PRIVATE} " * 9000}]},
    {"messages": PRIVATE},
    {"model": FORGERY, "x_flavour": f"an {PRIVATE}"},
    {"user": "unlucky"},
]


def log_of_a_bad_day(provider, log_format):
    flags = ("--upstream", f"{provider.url}/v1?token=query-secret", "--log-format", log_format)
    keys = {"ELBOWROOM_API_KEY": provider.key, "ELBOWROOM_CLIENT_KEYS": "pi=client-secret"}
    with (
        elbowroom(*flags, "--log-level", "debug", env=keys) as proxy,
        httpx.Client(base_url=proxy.url, headers={"x-api-key": "client-secret"}, trust_env=False) as client,
    ):
        assert client.get("/v1/models", headers={"x-api-key": "wrong-secret"}).status_code == 401
        for fields in BODIES:
            body = {"model": "small", "messages": [{"role": "user", "content": PRIVATE}]} | fields
            client.post("/v1/chat/completions?key=another-secret", content=json.dumps(body))
        deadline = time.monotonic() + 10  # a request is logged after its answer
        while proxy.log().count("seconds") < len(BODIES) and time.monotonic() < deadline:
            time.sleep(0.01)
        log = proxy.log()
    assert not re.search(f"{PRIVATE}|secret", log)
    assert log.replace("\n", "").isprintable()
    return log.splitlines()


def test_text(provider):
    lines = log_of_a_bad_day(provider, "text")
    assert all(re.match(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d (INFO|WARNING) ", line) for line in lines)
    requests = [line[20:] for line in lines if line[20:].startswith("INFO request ")]
    statuses = [line.split()[2] for line in requests]
    assert statuses == [f"status={status}" for status in (200, 200, 400, 400, 200, 500)]
    assert " agent=pi route=default model=small conversation=1 window=4096 " in requests[0]
    assert re.search(r" changes=compact:\d+>\d+,cut:\d+", requests[1])
    assert f" model={json.dumps(FORGERY)} conversation=" in requests[4]


def test_json(provider):
    records = [json.loads(line) for line in log_of_a_bad_day(provider, "json")]
    requests = [record for record in records if record["message"] == "request"]
    assert [request["status"] for request in requests] == [200, 200, 400, 400, 200, 500]
    assert requests[2]["error"] == "context_length_exceeded"
    assert requests[4]["model"] == FORGERY
    assert "strip:x_flavour" in requests[4]["changes"]


@pytest.mark.parametrize("formatter", [TextFormatter(), JsonFormatter()])
def test_a_library_cannot_quote_an_exception(formatter):
    try:
        raise ValueError(PRIVATE)
    except ValueError as error:
        message = f"Task exception was never retrieved\nfuture: <Task exception={error!r}>"
        record = logging.makeLogRecord(
            {"name": "asyncio", "msg": message, "exc_info": (ValueError, error, None)}
        )
    line = formatter.format(record)
    assert "never retrieved: ValueError" in line and "test_logs.py" in line
    assert PRIVATE not in line


def test_only_a_record_starts_a_line():
    record = logging.makeLogRecord({"name": "elbowroom", "msg": "route %s", "args": (FORGERY,)})
    first, *rest = TextFormatter().format(record).splitlines()
    assert all(line.startswith("    ") for line in rest)
    assert "".join([first, *rest]).isprintable()
