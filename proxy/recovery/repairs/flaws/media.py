"""Images and files that an upstream won't take. A marker tells the model what it can't see."""

import re
from base64 import b64decode
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import Enum
from functools import reduce
from itertools import groupby
from operator import getitem
from typing import Any

from proxy.dialects.jsontree import Json, Path, put, text_at
from proxy.dialects.request import Request
from proxy.history.view import Change, Edit, Kind, Role
from proxy.recovery.repairs.flaws.items import each_item, with_items

_TYPE = re.compile(r'"type": "\w*?(image|screenshot|audio|video|file|document)')
_LABEL = re.compile(r"image/(png|jpeg|gif|webp)\b")
_DATA = re.compile(r'(?:;base64,|"data": ")([A-Za-z0-9+/]{8})?')
_MOVED = "[An image or a file was here. It follows the results, in a message of its own.]"
_UNSEEN = "You cannot see it, so don't guess what it holds."
_FIRST_BYTES = {"png": b"\x89PNG", "jpeg": b"\xff\xd8\xff", "gif": b"GIF8", "webp": b"RIFF"}


class MediaKind(Enum):
    """The values are the words that a marker begins with."""

    IMAGE = "An image"
    AUDIO = "A recording"
    VIDEO = "A video"
    FILE = "A file"


_KINDS = {
    "image": MediaKind.IMAGE,
    "screenshot": MediaKind.IMAGE,
    "audio": MediaKind.AUDIO,
    "video": MediaKind.VIDEO,
}


@dataclass(frozen=True, slots=True)
class Medium:
    index: int
    """Of its entry in the history."""
    number: int
    """Among that entry's parts."""
    kind: MediaKind
    digest: int
    characters: int
    is_result: bool
    is_mislabelled: bool
    """It is an image whose data does not begin as a common format of its stated type does."""

    @property
    def is_image(self) -> bool:
        return self.kind is MediaKind.IMAGE


def media_in(request: Request) -> list[Medium]:
    """The images and files that a marker can replace, the oldest first."""
    history, found = request.history, []
    for index, entry in enumerate(history.entries):
        for number, part in enumerate(history.parts(index) if entry.media else ()):
            if part.kind is Kind.MEDIA and part.path:
                # The type is at one end of the block, and its data may be megabytes long.
                ends = part.text[:200] + part.text[-200:]
                word = _TYPE.search(ends)
                kind = _KINDS.get(word[1] if word else "", MediaKind.FILE)
                is_mislabelled = kind is MediaKind.IMAGE and _is_mislabelled(ends)
                digest, size = hash(part.text), len(part.text)
                found.append(Medium(index, number, kind, digest, size, bool(part.call_id), is_mislabelled))
    return found


def _is_mislabelled(block: str) -> bool:
    if (data := _DATA.search(block)) is None:
        return False  # it is given by its address
    label = _LABEL.search(block)
    return not (label and data[1] and b64decode(data[1]).startswith(_FIRST_BYTES[label[1]]))


def images_in(request: Request) -> list[Medium]:
    return [medium for medium in media_in(request) if medium.is_image]


def without_kinds(request: Request, kinds: Collection[MediaKind]) -> Request:
    refused = (medium for medium in media_in(request) if medium.kind in kinds)
    return _without(request, refused, "the model takes nothing of this kind")


def media_after_results(request: Request) -> Request:
    """Move the images and files of a turn's results into a user message that follows those results."""
    dialect, history, items = request.dialect, request.history, list[Json]()
    note = {"type": dialect.text_type, "text": _MOVED}
    for _, run in groupby(enumerate(each_item(request)), lambda pair: pair[1][1].role is Role.TOOL):
        moved = []
        for index, (item, entry) in run:
            for part in history.parts(index) if entry.media else ():
                # A computer's screenshot is the whole output and no block, so no message can hold it.
                if part.kind is Kind.MEDIA and part.call_id and part.path and isinstance(part.path[-1], int):
                    moved.append(_block_at(item, part.path))
                    item = put(item, part.path, note)
            items.append(item)
        items += [dialect.message("user", "") | {"content": moved}] if moved else []
    return with_items(request, items)


def documents_as_text(request: Request) -> Request:
    """Write a Messages document that holds plain text as that text."""
    items, texts = request.dialect.items(request.body), defaultdict[int, dict[int, str]](dict)
    for medium in media_in(request):
        block = _block_at(items[medium.index], request.history.parts(medium.index)[medium.number].path or ())
        if text_at(block, "source", "type") == "text":
            said = (text_at(block, "title"), text_at(block, "context"), text_at(block, "source", "data"))
            texts[medium.index][medium.number] = "\n\n".join(filter(None, said))
    return _with_texts(request, texts)


def _block_at(item: Any, path: Path) -> Any:
    return reduce(getitem, path, item)


def without_these(request: Request, digests: Collection[int]) -> Request:
    if not any(digest in digests for digest in request.history.media):
        return request
    refused = (medium for medium in media_in(request) if medium.digest in digests)
    return _without(request, refused, "the server refused the request that had it")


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
        marker = f"[{medium.kind.value} is left out here: {reason}. {_UNSEEN}]"
        texts.setdefault(medium.index, {})[medium.number] = marker
    return _with_texts(request, texts)


def _with_texts(request: Request, texts: dict[int, dict[int, str]]) -> Request:
    """Put text in the place of media. `texts` is by the entry's index and then by the part's number."""
    indices = range(len(request.history.entries))
    edits: list[Edit] = [Change(index, texts[index]) if index in texts else index for index in indices]
    return request.edited(edits) if texts else request
