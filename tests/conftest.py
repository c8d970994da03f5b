"""Fixtures for the tests that put the proxy between a client and a mock upstream."""

import logging

import pytest
from hypothesis import HealthCheck, settings

from tests.support.clock import PatientLoop
from tests.support.proxy import Log, Proxy, eventually
from tests.support.upstream import Upstream
from tests.support.wires import STREAMED, WHOLE

# The machine's speed must never decide a test.
_UNTIMED = {"deadline": None, "database": None, "suppress_health_check": [HealthCheck.too_slow]}
settings.register_profile("seeded", derandomize=True, **_UNTIMED)
settings.register_profile("thorough", derandomize=False, max_examples=2000, **_UNTIMED)
settings.load_profile("seeded")


def pytest_asyncio_loop_factories():
    return {"patient": PatientLoop}


@pytest.fixture(params=[*WHOLE, *STREAMED], ids=str)
def wire(request):
    """Runs the test once for each API, streamed and not."""
    return request.param


@pytest.fixture(params=STREAMED, ids=str)
def streamed(request):
    return request.param


@pytest.fixture(params=WHOLE, ids=str)
def whole(request):
    return request.param


@pytest.fixture
def log(caplog):
    caplog.set_level(logging.DEBUG, "elbowroom")
    return Log(caplog)


async def _mock_upstream():
    server = Upstream()
    await server.start()
    yield server
    await server.stop()


upstream = pytest.fixture(_mock_upstream, name="upstream")
cloud = pytest.fixture(_mock_upstream, name="cloud")  # a second mock upstream, such as a fallback


@pytest.fixture
async def serve(upstream, log):
    """Gives a function that starts a proxy in front of `upstream`, unless its settings hold routes.

    Every test that uses it also checks that no request, upstream exchange or claim outlives the test, and
    that nothing has crashed.
    """
    proxies = []

    async def start(**settings):
        proxy = Proxy(**settings if "routes" in settings else {"upstream": upstream.url} | settings)
        await proxy.start()
        proxies.append(proxy)
        return proxy

    yield start
    try:
        await eventually(lambda: all(proxy.is_at_rest for proxy in proxies) and not upstream.busy)
    finally:
        for proxy in proxies:
            await proxy.stop()
    assert not log.crashes
