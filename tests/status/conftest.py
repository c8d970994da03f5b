"""The application in this process, in front of a provider that has a key."""

from collections.abc import AsyncIterator, Iterator

import httpx
import pytest

from proxy.gateway.app import create_app
from proxy.settings import Settings
from proxy.upstream.router import Router
from tests.status.provider import Provider, serving


@pytest.fixture
def provider() -> Iterator[Provider]:
    with serving(Provider(key="sk-upstream-secret")) as provider:
        yield provider


@pytest.fixture
async def client(provider: Provider) -> AsyncIterator[httpx.AsyncClient]:
    url = f"{provider.url}/v1?token=query-secret"
    settings = Settings.model_validate({"upstream": url, "api_key": provider.key, "kv_cache": "shared"})
    router = Router(settings)
    transport = httpx.ASGITransport(create_app(settings, router))
    async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
        yield client
    await router.close()
