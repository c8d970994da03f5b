import pytest

from proxy.upstream import checks
from tests.support.upstream import Upstream


@pytest.fixture
def eager_checks(monkeypatch):
    monkeypatch.setattr(checks, "CHECK_EVERY_SECONDS", 0.005)


@pytest.fixture
async def second():
    """Another local server, beside `upstream`."""
    server = Upstream()
    server.as_llama(4096)
    await server.start()
    yield server
    await server.stop()
