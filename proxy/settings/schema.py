"""The settings, and the rules that hold between them."""

import ipaddress
import os
import re
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, SecretStr, model_validator

from proxy.admission.cache_kind import CacheKind
from proxy.settings import values
from proxy.settings.values import (
    Flag,
    Folder,
    Lowered,
    Names,
    Origins,
    Params,
    Seconds,
    Secret,
    SecretTable,
    SomeTokens,
    Table,
    Tokens,
    Urls,
    Wait,
    Window,
)

DEFAULT_ROUTE = "default"
_CREDENTIAL_HEADER = re.compile("auth|key|token|secret|cookie", re.IGNORECASE)
# The top-level settings that every route inherits.
_INHERITED = {
    "completion_reserve_tokens",
    "compaction_threshold",
    "summarize",
    "mend_replies",
    "strip_params",
}


class UpstreamSettings(BaseModel):
    """The settings of one upstream, which may stand at the top level or in a route."""

    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)

    upstream: Urls = Field(
        ("http://127.0.0.1:8080",), description="a local server or several, or a provider's base URL"
    )
    fallback: Annotated[str | None, Lowered] = Field(None, description="the route for when no server is up")
    fallback_model: str | None = Field(None, description="the model to ask the fallback for")
    api_key: Secret | None = Field(None, description="the upstream's key")
    api_key_env: str | None = Field(None, description="the variable that holds the upstream's key")
    api_key_file: Path | None = Field(None, description="the file that holds the upstream's key")
    forward_authorization: Flag | None = Field(None, description="pass on the client's own key")
    headers: SecretTable = Field({}, description="headers to add, as name=value")
    aliases: Table = Field({}, description="other names for models, as alias=model")
    context_window: Window | None = Field(None, description="the window, if it is not to be discovered")
    advertised_window: Window | None = Field(None, description="the window to report to agents")
    max_output_tokens: SomeTokens | None = Field(None, description="the cap for requests that have none")
    tokenizer: str | None = Field(None, description="a tokenizer.json file or a Hugging Face model name")
    kv_cache: Annotated[CacheKind, Lowered] = Field("auto", description="auto, shared or split")
    completion_reserve_tokens: Tokens = Field(4096, description="room kept for a reply that has no cap")
    compaction_threshold: float = Field(1.0, gt=0, le=1, description="the share of the budget that may fill")
    summarize: Flag = Field(False, description="have the model write a summary at each cut")
    mend_replies: Flag | None = Field(None, description="mend replies that an agent can't use")
    strip_params: Params = Field((), description="parameters to leave out of every request")

    @cached_property
    def key(self) -> SecretStr | None:
        """The upstream's key, from whichever of the three settings gives it."""
        if sum(source is not None for source in (self.api_key, self.api_key_env, self.api_key_file)) > 1:
            raise ValueError("set only one of api_key, api_key_env and api_key_file")
        name = "api_key_env" if self.api_key_env else "api_key_file"
        try:
            if self.api_key_env:
                return values.secret(SecretStr(os.environ[self.api_key_env]))
            if self.api_key_file:
                return values.secret(SecretStr(self.api_key_file.expanduser().read_text("utf-8-sig")))
        except KeyError:
            # A key pasted here by mistake must not be printed.
            variable = self.api_key_env if (self.api_key_env or "").isupper() else "that it names"
            raise ValueError(f"{name}: the variable {variable} is not set") from None
        except OSError as error:
            raise ValueError(f"{name}: cannot read {self.api_key_file}: {error.strerror}") from None
        except ValueError:
            raise ValueError(f"{name}: the key must be one line of ASCII text, and not empty") from None
        return self.api_key

    @property
    def secrets(self) -> list[str]:
        """Every credential of this upstream: its key, and any in its headers or its URLs."""
        named = [value for name, value in self.headers.items() if _CREDENTIAL_HEADER.search(name)]
        in_urls = [secret for url in self.upstream for secret in values.secrets_in(url)]
        return [*(secret.get_secret_value() for secret in (self.key, *named) if secret), *in_urls]

    @model_validator(mode="after")
    def _check_headers(self) -> Self:
        if not all(re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) for name in self.headers):
            raise ValueError("headers: a name must be ASCII with no space or colon, as in X-Title=Elbowroom")
        return self

    @model_validator(mode="after")
    def _check_key(self) -> Self:
        _ = self.key  # read it now, so that a missing key is an error at the start
        return self


class RouteSettings(UpstreamSettings):
    upstream: Urls
    models: Names = Field((), description="the model names or patterns that go to this upstream")

    @property
    def named_models(self) -> list[str]:
        """The entries of `models` that are exact names, and not patterns."""
        return [name for name in self.models if set(name).isdisjoint("*?[")]


class Settings(UpstreamSettings):
    host: str = Field("127.0.0.1", min_length=1, description="the address to listen on")
    port: int = Field(8787, ge=1, le=65535, description="the port to listen on")
    client_keys: SecretTable = Field({}, description="keys that clients must present, as agent=key")
    allowed_origins: Origins = Field((), description="web origins that may call the proxy")
    max_queue: int = Field(256, ge=0, description="requests that may wait for one server's cache")
    max_body_memory: int = Field(1024, ge=1, description="MiB that all requests' bodies may take together")
    keep_alive_after: Seconds = Field(100, description="seconds of silence before keep-alives start")
    answer_timeout: Seconds = Field(14400, description="seconds to wait for a reply to begin")
    stall_timeout: Seconds = Field(600, description="seconds that a reply or an upload may stand still")
    restart_timeout: Wait = Field(
        600, description="seconds that requests wait for a server that has gone away"
    )
    fallback_after: Wait = Field(
        20, description="seconds that a route's servers get to be back before its fallback"
    )
    summary_timeout: Seconds = Field(60, description="seconds to wait for the model's summary")
    shutdown_grace: Seconds = Field(30, description="seconds that running replies get after SIGTERM")
    dry_run: Flag = Field(False, description="log what would change, and forward the original")
    record: Folder = Field(None, description="a folder in which to keep each turn's prompt and reply")
    record_limit: int = Field(1024, ge=1, description="MiB that the recording may take on disk")
    log_format: Annotated[Literal["text", "json"], Lowered] = Field("text", description="text or json")
    log_level: Annotated[Literal["debug", "info", "warning", "error"], Lowered] = Field(
        "info", description="debug, info, warning or error"
    )
    routes: dict[str, RouteSettings] = {}

    @cached_property
    def all_routes(self) -> dict[str, RouteSettings]:
        """The routes with what they inherit. A top-level upstream is a route that takes every other name."""
        routes = {name: self._with_inherited(route) for name, route in self.routes.items()}
        if not routes or "upstream" in self.model_fields_set:
            chosen = (self.model_fields_set | {"upstream"}) & UpstreamSettings.model_fields.keys()
            own = {name: getattr(self, name) for name in chosen}
            routes[DEFAULT_ROUTE] = RouteSettings(**own, models=("*",))
        return routes

    def _with_inherited(self, route: RouteSettings) -> RouteSettings:
        chosen = (_INHERITED & self.model_fields_set) - route.model_fields_set
        inherited = {name: getattr(self, name) for name in chosen}
        return route.model_copy(
            update=inherited | {"strip_params": (*self.strip_params, *route.strip_params)}
        )

    def route_for(self, model: str) -> str | None:
        """Name the route for a model: one that has its alias or name, or else a pattern, or else `*`."""
        routes = self.all_routes.items()
        exact = (name for name, route in routes if model in route.aliases or model in route.models)
        matching = (
            name
            for name, route in routes
            if any(pattern != "*" and fnmatchcase(model, pattern) for pattern in route.models)
        )
        return next(chain(exact, matching, (name for name, route in routes if "*" in route.models)), None)

    @property
    def overlaps(self) -> list[str]:
        """A warning for each name or pattern that two routes take, since only the first ever gets it."""
        first: dict[str, str] = {}
        return [
            f"routes {first[model]} and {name} both take {model}, and {name} is passed over. To use both, "
            "list their servers in one upstream, or set fallback and fallback_model"
            for name, route in self.all_routes.items()
            for model in dict.fromkeys([*route.models, *route.aliases])
            if first.setdefault(model, name) != name
        ]

    def forwards_authorization(self, route: RouteSettings) -> bool:
        if route.forward_authorization is not None:
            return route.forward_authorization
        return len(self.all_routes) == 1 and not self.client_keys and route.key is None

    @property
    def origins(self) -> list[str]:
        """The allowed origins, spelled as a browser sends them."""
        return [origin.rstrip("/").lower() for origin in self.allowed_origins]

    @property
    def is_local(self) -> bool:
        try:
            return self.host.lower() == "localhost" or ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return False

    @property
    def url(self) -> str:
        """Where a client on this machine finds the proxy."""
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"http://[{host}]:{self.port}" if ":" in host else f"http://{host}:{self.port}"

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.routes and "upstream" not in self.model_fields_set:
            if misplaced := self.model_fields_set & (UpstreamSettings.model_fields.keys() - _INHERITED):
                raise ValueError(f"{min(misplaced)}: belongs to one upstream, so set it in a route")
        elif DEFAULT_ROUTE in self.routes:
            raise ValueError(f"routes.{DEFAULT_ROUTE}: this name is taken by the top-level upstream")
        if len(catch_alls := [name for name, route in self.all_routes.items() if "*" in route.models]) > 1:
            second = "the top-level upstream" if catch_alls[1] not in self.routes else catch_alls[1]
            raise ValueError(f"routes: both {catch_alls[0]} and {second} take every model")
        if len({key.get_secret_value() for key in self.client_keys.values()}) < len(self.client_keys):
            raise ValueError("client_keys: two agents have the same key")
        if (
            not self.is_local
            and not self.client_keys
            and any(route.secrets for route in self.all_routes.values())
        ):
            raise ValueError(
                f"client_keys: needed to listen on {self.host}, or anyone could spend the upstream's key"
            )
        return self

    @model_validator(mode="after")
    def _check_routes(self) -> Self:
        routes = self.all_routes
        for name, route in routes.items():
            table = f"routes.{name}." if name in self.routes else ""
            others = [other for other in routes if other != name]
            if route.fallback and route.fallback not in others:
                choice = f"choose from {', '.join(others)}" if others else "add a [routes.NAME] table"
                raise ValueError(f"{table}fallback: must be the name of another route; {choice}")
            if route.fallback_model and not route.fallback:
                raise ValueError(f"{table}fallback_model: needs fallback")
        fallbacks = {route.fallback for route in routes.values()}
        for name, route in routes.items():
            if not (route.models or route.aliases or name in fallbacks):
                raise ValueError(f'routes.{name}: needs models or aliases; models = ["*"] takes every name')
        return self
