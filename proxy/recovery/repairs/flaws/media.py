"""Flaws in images and files. Where one is left out, a marker tells the model what it can't see."""

import math
import re
from base64 import b64decode
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from enum import Enum
from functools import reduce
from itertools import groupby
from operator import getitem
from typing import Any

from proxy.dialects.jsontree import Json, Path, put, text_at
from proxy.dialects.request import Request
from proxy.history.view import Change, Edit, Kind, Role
from proxy.recovery.diagnosis.evidence import wording
from proxy.recovery.repairs.flaw import Flaw, Guess
from proxy.recovery.repairs.flaws.content import OF_A_PART, ONLY_TEXT_RESULTS
from proxy.recovery.repairs.flaws.items import each_item, with_items

_TYPE = re.compile(r'"type": "\w*?(image|screenshot|audio|video|file|document)')
_LABEL = re.compile(r"image/(png|jpeg|gif|webp)\b")
_DATA = re.compile(r'(?:;base64,|"data": ")([A-Za-z0-9+/]{8})?')
_MOVED = "[An image or a file was here. It follows the results, in a message of its own.]"
_UNSEEN = "You cannot see it, so don't guess what it holds."
_FIRST_BYTES = {"png": b"\x89PNG", "jpeg": b"\xff\xd8\xff", "gif": b"GIF8", "webp": b"RIFF"}

_IMAGE = r"(?:image|picture|screenshot|multi[ -]?modal|\bvision|visual)"
_NAMES_A_MEDIUM = wording(_IMAGE, r"\b(?:file|document|pdf|audio|video)", OF_A_PART)


class MediaKind(Enum):
    """A kind of medium. Each value holds the words with which its marker begins."""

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
    """An image, a recording, a video or a file in a history."""

    index: int
    """The index of its entry in the history."""
    number: int
    """Its index among that entry's parts."""
    kind: MediaKind
    digest: int
    characters: int
    is_result: bool
    is_mislabelled: bool
    """Whether it is an image whose first bytes are not those of its stated type."""

    @property
    def is_image(self) -> bool:
        return self.kind is MediaKind.IMAGE


def media_in(request: Request) -> list[Medium]:
    """Return the images and files that a marker can replace, the oldest first."""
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
        return False  # the image is given by its URL
    label = _LABEL.search(block)
    return not (label and data[1] and b64decode(data[1]).startswith(_FIRST_BYTES[label[1]]))


def _images_in(request: Request) -> list[Medium]:
    return [medium for medium in media_in(request) if medium.is_image]


def _without_kinds(request: Request, kinds: Collection[MediaKind]) -> Request:
    refused = (medium for medium in media_in(request) if medium.kind in kinds)
    return _without(request, refused, "the model takes nothing of this kind")


def _takes_no(nouns: str) -> tuple[str, ...]:
    """Return phrases that refuse a whole kind. "GIF images" and "images above 5 MB" must not match."""
    kind = rf"['`]?(?:input_)?(?:{nouns})(?:[ _](?:inputs?|content|messages?|modality))?['`]?"
    negation = r"(?:not|n't|no \w+ found that) (?:\w+ly |yet )?"
    end = r"(?: (?:by|for|on|with|in) (?:(?:this|the)(?: \w+)? )?(?:model|llama)|\s*\.?\s*$| ?[.;-] )"
    return (
        rf"{negation}(?:support|accept|take)s? {kind}{end}",
        rf"(?:^|[.:] ){kind} (?:is|are) (?:{negation}(?:supported|enabled)|unsupported){end}",
        rf"unknown variant `(?:input_)?(?:{nouns})(?:_url)?`",
    )


_REFUSES_KIND = {
    MediaKind.IMAGE: wording(
        *_takes_no(r"images?|vision|multi[ -]?modal"),
        r"not an? (?:multi[ -]?modal|vision|VLM)\b|\btext[ -]only model|model is text[ -]only",
        r"image_url is only supported by certain models",
    ),
    MediaKind.AUDIO: wording(*_takes_no(r"audio")),
    MediaKind.VIDEO: wording(*_takes_no(r"videos?")),
    MediaKind.FILE: wording(*_takes_no(r"files?|documents?")),
}
REFUSED_KINDS = Flaw(
    "media",
    _without_kinds,
    says=wording(*(says.pattern for says in _REFUSES_KIND.values())),
    targets=lambda _, words: [kind for kind, says in _REFUSES_KIND.items() if says.search(words)],
)


def _media_after_results(request: Request) -> Request:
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


MEDIA_IN_RESULTS = Flaw(
    "media",
    _media_after_results,
    says=wording(
        ONLY_TEXT_RESULTS,
        rf"{_IMAGE} ~ only (?:allowed|supported) (?:for|in) (?:messages with role\W+user|user messages)",
        rf"{_IMAGE}s?(?: \w+)? (?:is|are) not (?:allowed|supported) in tool (?:message|result|output)",
    ),
    near=_NAMES_A_MEDIUM,
    guess=Guess.LOSSLESS,
)


def _documents_as_text(request: Request) -> Request:
    """Write a Messages document that holds plain text as that text."""
    items, texts = request.dialect.items(request.body), defaultdict[int, dict[int, str]](dict)
    for medium in media_in(request):
        block = _block_at(items[medium.index], request.history.parts(medium.index)[medium.number].path or ())
        if text_at(block, "source", "type") == "text":
            said = (text_at(block, "title"), text_at(block, "context"), text_at(block, "source", "data"))
            texts[medium.index][medium.number] = "\n\n".join(filter(None, said))
    return _with_texts(request, texts)


TEXT_DOCUMENTS = Flaw("media", _documents_as_text)


def _block_at(item: Any, path: Path) -> Any:
    return reduce(getitem, path, item)


def _without_digests(request: Request, digests: Collection[int]) -> Request:
    if not any(digest in digests for digest in request.history.media):
        return request
    refused = (medium for medium in media_in(request) if medium.digest in digests)
    return _without(request, refused, "the server refused the request that had it")


_NAMES_A_SIZE = wording(r"large|big|size|exceed|bytes|[KM]i?B\b|pixels")
_NAMED_MESSAGE = re.compile(r"\b(?:messages|input)[.\[](\d{1,6})")


def _likeliest_media(request: Request, words: str) -> list[int]:
    """Return the digest of every medium, the likeliest to have been refused first.

    Where nothing else tells them apart the newest is first, since the upstream has taken the others before.
    """
    places, is_about_size = set(map(int, _NAMED_MESSAGE.findall(words))), bool(_NAMES_A_SIZE.search(words))

    def suspicion(medium: Medium) -> tuple[int, ...]:
        size = medium.characters if is_about_size else 0
        return medium.index in places, size, medium.is_mislabelled, medium.index, medium.number

    return [medium.digest for medium in sorted(media_in(request), key=suspicion, reverse=True)]


REFUSED_MEDIUM = Flaw(
    "media",
    _without_digests,
    says=wording(
        rf"{_IMAGE} ~ (?:too (?:large|big|small)|exceeds?|dimension|corrupt|truncated|(?:not |in)valid)",
        rf"\b(?:decod|process|load|identify|read|pars)\w*(?: \w+)? {_IMAGE}",
        r"(?:invalid|corrupt\w*|an unsupported) image\b",
        r"image (?:format|type)|(?:media|mime)[ _]?type|image/\w",
    ),
    near=_NAMES_A_MEDIUM,
    guess=Guess.LOSSY,
    targets=_likeliest_media,
    is_one_of_many=True,
)


def _at_most_images(request: Request, limits: Collection[int]) -> Request:
    """Leave out the oldest images, half the limit at a time, since each removal costs the cache after it."""
    limit = min(limits)
    images, batch = _images_in(request), (limit + 1) // 2
    batches = max(math.ceil((len(images) - limit) / batch), 0)
    return _without(
        request, images[: batches * batch], "the server takes only so many, and newer ones follow"
    )


def _stated_limit(request: Request, words: str) -> list[int]:
    """Return the largest number in the error's words that is below the count of images, if there is one."""
    count = len(_images_in(request))
    numbers = map(int, re.findall(r"(?<![\w.\[-])\d{1,4}(?![\w\]-]|\.\d)", words))
    if below := [number for number in numbers if 0 < number < count]:
        return [max(below)]
    return [1] if re.search(r"(?i)\b(?:one|single) image", words) else []


def _possible_limits(request: Request, words: str) -> list[int]:
    """Return half the count of images, a quarter of it, and so on down to one."""
    count = len(_images_in(request))
    return [count >> halvings for halvings in range(1, count.bit_length())]


IMAGES_ABOVE_STATED_LIMIT = Flaw(
    "media",
    _at_most_images,
    says=wording(
        rf"(?:at most|too (?:many|much)|more than|up to|number of) ~ (?:{_IMAGE}|media)",
        rf"(?:only (?:\w+ )?(?:one|%)|single) {_IMAGE}",
        rf"(?:max|limit)\w* ~ % {_IMAGE}|(?:images|image count) ~ (?:limit|max|exceed)|max\w*[ _]images",
    ),
    unless=wording(r"bytes|[KM]i?B\b|pixels|dimension"),
    targets=_stated_limit,
)
TOO_MANY_IMAGES = replace(IMAGES_ABOVE_STATED_LIMIT, targets=_possible_limits, is_one_of_many=True)


def _without(request: Request, media: Iterable[Medium], reason: str) -> Request:
    texts: dict[int, dict[int, str]] = {}
    for medium in media:
        marker = f"[{medium.kind.value} is left out here: {reason}. {_UNSEEN}]"
        texts.setdefault(medium.index, {})[medium.number] = marker
    return _with_texts(request, texts)


def _with_texts(request: Request, texts: dict[int, dict[int, str]]) -> Request:
    """Put text in the place of media. `texts` is keyed by a medium's `index` and then by its `number`."""
    indices = range(len(request.history.entries))
    edits: list[Edit] = [Change(index, texts[index]) if index in texts else index for index in indices]
    return request.edited(edits) if texts else request
