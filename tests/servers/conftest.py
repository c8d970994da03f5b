import asyncio

import pytest

from lab.processes import free_port
from proxy.commands.doctor import doctor
from proxy.settings import Settings


@pytest.fixture
async def start():
    """Starts a mock of the given class."""
    mocks = []

    async def start(kind):
        mocks.append(mock := kind())
        await mock.start()
        return mock

    yield start
    for mock in mocks:
        await mock.stop()


@pytest.fixture
def examine(capsys):
    """The doctor's report on one line, which must find nothing to fix."""

    async def examine(**settings):
        code = await asyncio.to_thread(doctor, Settings.model_validate({"port": free_port()} | settings))
        report = " ".join(capsys.readouterr().out.split())
        assert code == 0, report
        return report

    return examine
