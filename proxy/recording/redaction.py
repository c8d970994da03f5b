"""Keeping keys out of a recording.

Headers and queries are never recorded. But a body may have fields for credentials, and a history may show a
key, as when an agent prints its environment.
"""

import re
from collections.abc import Iterable
from typing import Any

from proxy.dialects.jsontree import Json
from proxy.settings import Settings
from proxy.settings.values import secrets_in
from proxy.upstream.link import Headers
from proxy.upstream.route import CREDENTIALS

REDACTED = "[redacted]"

_SHORTEST_KEY = 8  # characters; a shorter key is a placeholder, and would match ordinary words
_SHORTEST_PART = 12  # characters of a key's start or end, which a cut or a pause can leave by itself
_CREDENTIAL = re.compile(r"authorization|(?:^|_)(?:api_?key|access_key|token|secret|password|headers)$", re.I)
_SCHEMAS = ("parameters", "input_schema", "schema", "json_schema")
_URL = re.compile(r"(?:^|_)url$|^api_base$")
_URLS_SECRETS = re.compile(r"(?<=://)[^/?#]*@|\?.*", re.DOTALL)


def keys_of(settings: Settings) -> set[str]:
    keys = [key.get_secret_value() for key in settings.client_keys.values()]
    return _bare_keys(
        [*keys, *(secret for route in settings.all_routes.values() for secret in route.secrets)]
    )


def keys_in(headers: Headers, query: str) -> set[str]:
    """Find the keys that a client has sent with its request."""
    sent = [value.decode("latin-1") for name, value in headers if name in CREDENTIALS]
    return _bare_keys([*sent, *secrets_in(query)])


def _bare_keys(secrets: Iterable[str]) -> set[str]:
    """Strip any scheme such as "Bearer" from each secret, and leave out placeholders."""
    return {word for secret in secrets for word in secret.split()[-1:] if len(word) >= _SHORTEST_KEY}


def without_keys(value: Any, keys: Iterable[str]) -> Any:
    if isinstance(value, str):
        for key in keys:
            value = _without_key(value, key)
    elif isinstance(value, list):
        return [without_keys(item, keys) for item in value]
    elif isinstance(value, dict):
        return {without_keys(name, keys): without_keys(item, keys) for name, item in value.items()}
    return value


def _without_key(text: str, key: str) -> str:
    """Redact the key, and any long start or end of it."""
    text = text.replace(key, REDACTED)
    if len(key) >= 2 * _SHORTEST_PART and (key[:_SHORTEST_PART] in text or key[-_SHORTEST_PART:] in text):
        for length in range(len(key) - 1, _SHORTEST_PART - 1, -1):
            text = text.replace(key[:length], REDACTED).replace(key[-length:], REDACTED)
    return text


def without_credentials(body: Json, history: str) -> Json:
    """Redact the credentials in a body's fields other than its history, such as an MCP server's."""
    return {name: value if name == history else _redacted_field(name, value) for name, value in body.items()}


def _redacted_field(name: str, value: Any) -> Any:
    if isinstance(value, list):
        return [_redacted_field("", item) for item in value]
    if isinstance(value, dict):
        if name in _SCHEMAS:  # a schema may describe a parameter that is called `api_key`
            return value
        is_secret = _CREDENTIAL.search(name)
        return {key: REDACTED if is_secret else _redacted_field(key, item) for key, item in value.items()}
    if isinstance(value, str) and _CREDENTIAL.search(name):
        return REDACTED
    return _URLS_SECRETS.sub("", value) if isinstance(value, str) and _URL.search(name) else value
