"""A route: a name, the policy for its requests, and the credentials that go to its servers."""

import re
from collections.abc import Sequence

from proxy.admission.pool import Pool
from proxy.budget.counting import weigher
from proxy.budget.reserve import Policy
from proxy.dialects import DIALECTS
from proxy.dialects.reader import Reader
from proxy.dialects.strip_rules import strip_rule
from proxy.settings import RouteSettings
from proxy.upstream.link import Headers
from proxy.upstream.model import Model
from proxy.upstream.server import Server

CREDENTIALS = (b"authorization", b"x-api-key", b"api-key", b"x-goog-api-key")
_NOT_FORWARDED = re.compile(
    rb"host|connection|keep-alive|transfer-encoding|te|trailer|upgrade|expect|proxy-.*|cookie|origin|referer"
    rb"|http2-settings|sec-.*|accept-encoding|content-(?:length|encoding|type|md5)"
)


class Route:
    def __init__(
        self, name: str, settings: RouteSettings, servers: Sequence[Server], forwards_authorization: bool
    ) -> None:
        self.name, self.settings, self.servers = name, settings, servers
        self.fallback: Route | None = None
        self.policy = Policy(settings.completion_reserve_tokens, settings.compaction_threshold)
        self.rules = tuple(map(strip_rule, settings.strip_params))
        weigh = weigher(settings.tokenizer)
        self.readers = {dialect: Reader(dialect, weigh) for dialect in DIALECTS}
        self._forwards_authorization = forwards_authorization
        self._added = {
            name.lower().encode(): text.get_secret_value().encode() for name, text in settings.headers.items()
        }
        self._secrets = [secret.split()[-1].encode() for secret in settings.secrets]  # less any "Bearer"

    def headers(self, client: Headers, *, lend_key: bool = True, as_api_key: bool = False) -> Headers:
        """Return the client's headers that this upstream may see, with the route's own added."""
        added = self._added if lend_key else {}
        sent = [
            (name, value)
            for name, value in client
            if (self._forwards_authorization if name in CREDENTIALS else not _NOT_FORWARDED.fullmatch(name))
            and value.isascii()
        ]
        if lend_key and self.settings.key and not any(name in CREDENTIALS for name, _ in sent):
            key = self.settings.key.get_secret_value().encode()
            added = {b"authorization": b"Bearer " + key} | ({b"x-api-key": key} if as_api_key else {}) | added
        return [*(header for header in sent if header[0] not in added), *added.items()]

    def without_credentials(self, sent: Headers) -> Headers:
        """Take any key, and all that this route added, out of what `headers` returned."""
        return [header for header in sent if header[0] not in CREDENTIALS and header[0] not in self._added]

    def redacted(self, body: bytes) -> bytes:
        """Take the route's secrets out of a body. Some providers quote a key in the error that refuses it."""
        for secret in self._secrets:
            if len(secret) >= 8:  # a shorter one is a placeholder, and would match ordinary words
                body = body.replace(secret, b"[redacted]")
        return body

    def upstream_name(self, model: str) -> str:
        return self.settings.aliases.get(model, model)

    def place(self) -> Server:
        """The server for a request that belongs to no conversation: the first that is up."""
        return next((server for server in self.servers if server.health.is_up), self.servers[0])

    @property
    def models(self) -> list[Model]:
        """The models that requests by this route have asked for."""
        known = (model for server in self.servers for model in server.models.values())
        return [model for model in known if self.name in model.routes]

    @property
    def pools(self) -> set[Pool]:
        return {model.pool for model in self.models}
