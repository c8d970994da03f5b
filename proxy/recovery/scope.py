"""Which requests are alike, so that a lesson from one of them holds for the others."""

from dataclasses import dataclass, replace

from proxy.dialects.options import options_digest
from proxy.dialects.request import Request
from proxy.param_filter.fields import routing_of
from proxy.param_filter.rules import fingerprint


@dataclass(frozen=True, slots=True)
class Scope:
    """The requests that a lesson holds for. It is made of hashes, and so holds no key and no text."""

    account: int
    """The hash of the credential and the feature headers."""
    api: str
    routing: str | None = None
    """The hash of the fields that choose an endpoint behind the upstream, if the request has any."""
    reply_mode: int | None = None
    """The hash of how the reply streams and thinks. It is set for a limit on the cap, which may vary so."""
    conversation: int | None = None


@dataclass(frozen=True, slots=True)
class Scopes:
    """The three scopes that one request is in."""

    alike: Scope
    same_reply_mode: Scope
    conversation: Scope

    @classmethod
    def of(cls, request: Request, account: int, conversation: int) -> "Scopes":
        """Return the scopes of a request, which must be as the client sent it."""
        routing = routing_of(request.body)
        alike = Scope(account, request.dialect.name, fingerprint(routing) if routing else None)
        reply_mode = hash((request.streams, options_digest(request)))
        return cls(alike, replace(alike, reply_mode=reply_mode), replace(alike, conversation=conversation))
