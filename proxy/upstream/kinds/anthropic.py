"""Anthropic's API. Its model list wants headers of its own, and comes twenty to a page."""

from proxy.dialects.jsontree import text_at, try_parse
from proxy.upstream.kinds.base import ServerKind, Survey, card_of
from proxy.upstream.link import Answer, Headers
from proxy.upstream.probe import Probe, escaped, is_segment, object_in

_VERSION = b"anthropic-version"


class Anthropic(ServerKind):
    name = "Anthropic's API"

    async def recognise(self, probe: Probe) -> bool:
        """Go by the form of the model list, or of the refusal to give one without Anthropic's headers."""
        answer = await probe.fetch("/v1/models")
        match try_parse(answer.body):
            case {"data": [{"type": "model"}, *_], "has_more": bool()}:
                return True
            case {"type": "error", "error": {"type": str()}} as refusal:
                is_about_the_version = _VERSION.decode() in text_at(refusal, "error", "message")
                return answer.status == 401 or is_about_the_version
        return False

    async def listing(self, probe: Probe, query: str = "") -> Answer:
        return await probe.fetch(f"/v1/models{query or '?limit=1000'}", _anthropic_headers(probe.headers))

    async def survey(self, probe: Probe, model: str, known: Survey) -> Survey:
        entries = await self.entries(probe)
        entry = entries.get(model, {})
        if entries and not entry and is_segment(model):  # an alias, which the list leaves out
            entry = object_in(
                await probe.fetch(f"/v1/models/{escaped(model)}", _anthropic_headers(probe.headers))
            )
        return Survey(card_of(entry).window)


def _anthropic_headers(headers: Headers) -> Headers:
    """Convert the headers of an OpenAI client, which names no version and gives a bearer token."""
    given = dict(headers)
    if _VERSION in given:
        return headers
    scheme, _, key = given.get(b"authorization", b"").partition(b" ")
    if scheme.lower() == b"bearer" and b"x-api-key" not in given:
        headers = [*(header for header in headers if header[0] != b"authorization"), (b"x-api-key", key)]
    return [*headers, (_VERSION, b"2023-06-01")]
