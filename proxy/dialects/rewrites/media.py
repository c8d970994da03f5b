"""Images and files that an upstream won't take. A marker tells the model what it can't see."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from proxy.dialects.request import Request
from proxy.history.view import Change, Edit, Kind

_TYPE = re.compile(r'"type": "\w*?(image|screenshot|audio|video|file|document)')
_NAMES = {"image": "An image", "screenshot": "An image", "audio": "A recording", "video": "A video"}


@dataclass(frozen=True, slots=True)
class Medium:
    index: int
    """Of its entry in the history."""
    number: int
    """Among that entry's parts."""
    name: str
    digest: int
    characters: int
    is_result: bool

    @property
    def is_image(self) -> bool:
        return self.name == _NAMES["image"]


def media_in(request: Request) -> list[Medium]:
    """The images and files that a marker can replace, the oldest first."""
    history, found = request.history, []
    for index, entry in enumerate(history.entries):
        for number, part in enumerate(history.parts(index) if entry.media else ()):
            if part.kind is Kind.MEDIA and part.path:
                # The type is at one end of the block, and its data may be megabytes long.
                kind = _TYPE.search(part.text[:200] + part.text[-200:])
                name = _NAMES.get(kind[1] if kind else "", "A file")
                is_result = bool(part.call_id)
                found.append(Medium(index, number, name, hash(part.text), len(part.text), is_result))
    return found


def images_in(request: Request) -> list[Medium]:
    return [medium for medium in media_in(request) if medium.is_image]


def without_images(request: Request) -> Request:
    return _without(request, images_in(request), "the model does not take images")


def without_files(request: Request) -> Request:
    files = (medium for medium in media_in(request) if not medium.is_image)
    return _without(request, files, "the server does not take it")


def without_media_in_results(request: Request) -> Request:
    results = (medium for medium in media_in(request) if medium.is_result)
    return _without(request, results, "the server takes only text in a tool's result")


def without_these(request: Request, digests: Collection[int]) -> Request:
    if not any(digest in digests for digest in request.history.media):
        return request
    refused = (medium for medium in media_in(request) if medium.digest in digests)
    return _without(request, refused, "the server refused it as too large or unreadable")


def at_most_images(request: Request, limits: Collection[int]) -> Request:
    """The oldest go, half the limit at a time, because each removal costs the cache from that image on."""
    limit = min(limits)
    images, batch = images_in(request), (limit + 1) // 2
    batches = max(-((limit - len(images)) // batch), 0)
    return _without(
        request, images[: batches * batch], "the server takes only so many, and newer ones follow"
    )


def _without(request: Request, media: Iterable[Medium], reason: str) -> Request:
    texts: dict[int, dict[int, str]] = {}
    for medium in media:
        marker = (
            f"[{medium.name} is left out here: {reason}. You cannot see it, so don't guess what it holds.]"
        )
        texts.setdefault(medium.index, {})[medium.number] = marker
    indices = range(len(request.history.entries))
    edits: list[Edit] = [Change(index, texts[index]) if index in texts else index for index in indices]
    return request.edited(edits) if texts else request
