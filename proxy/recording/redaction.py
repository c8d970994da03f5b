"""Keeping keys out of a recording.

Headers and queries are never recorded. But a body may have fields for credentials, and a history may show a
key, as when an agent prints its environment.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from proxy.dialects.jsontree import Json
from proxy.settings import Settings
from proxy.settings.values import secrets_in
from proxy.upstream.link import Headers
from proxy.upstream.route import CREDENTIALS

REDACTED = "[redacted]"

_SHORTEST_KEY = 8  # a shorter one is a placeholder, and would match ordinary words
_CREDENTIAL = re.compile(r"authorization|(?:^|_)(?:api_?key|access_key|token|secret|password|headers)$", re.I)
_URL = re.compile(r"(?:^|_)url$|^api_base$")
_URLS_SECRETS = re.compile(r"(?<=://)[^/?#]*@|\?.*", re.DOTALL)


def keys_of(settings: Settings) -> set[str]:
    keys = [key.get_secret_value() for key in settings.client_keys.values()]
    return _bare([*keys, *(secret for route in settings.all_routes.values() for secret in route.secrets)])


def keys_in(headers: Headers, query: str) -> set[str]:
    """Those that a client has sent with its request."""
    sent = [value.decode("latin-1") for name, value in headers if name in CREDENTIALS]
    return _bare([*sent, *secrets_in(query)])


def _bare(secrets: Iterable[str]) -> set[str]:
    """Less any "Bearer"."""
    return {word for secret in secrets for word in secret.split()[-1:] if len(word) >= _SHORTEST_KEY}


def without_keys(value: Any, keys: Iterable[str]) -> Any:
    if isinstance(value, str):
        for key in keys:
            value = value.replace(key, REDACTED)
    elif isinstance(value, list):
        return [without_keys(item, keys) for item in value]
    elif isinstance(value, dict):
        return {without_keys(name, keys): without_keys(item, keys) for name, item in value.items()}
    return value


def without_credentials(body: Json, history: str) -> Json:
    """Less the credentials in its own fields and in those of its tools and MCP servers.

    A tool's schema lies deeper and is left alone, since it may well describe a parameter called `api_key`.
    """
    return {
        name: list(_of_items(value)) if isinstance(value, list) and name != history else _field(name, value)
        for name, value in body.items()
    }


def _of_items(items: list[Any]) -> Iterator[Any]:
    for item in items:
        yield {name: _field(name, value) for name, value in item.items()} if isinstance(item, dict) else item


def _field(name: str, value: Any) -> Any:
    if isinstance(value, str | dict) and _CREDENTIAL.search(name):
        return dict.fromkeys(value, REDACTED) if isinstance(value, dict) else REDACTED
    return _URLS_SECRETS.sub("", value) if isinstance(value, str) and _URL.search(name) else value
