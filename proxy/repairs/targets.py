"""For the flaws that a request can have many of: which of them to repair, given the refusal's words."""

import re

from proxy.diagnosis.evidence import wording
from proxy.dialects.request import Request
from proxy.dialects.rewrites import media, schemas

_SIZE = wording(r"large|big|size|exceed|bytes|[KM]i?B\b|pixels")
_ONE = wording(r"\b(?:one|single) image")
_COUNT = re.compile(r"(?<![\w.\[-])\d{1,4}(?![\w\]-]|\.\d)")


def limit(request: Request, words: str) -> list[int]:
    """The largest number in the words that is below the count of images, or else half that count."""
    count = len(media.images_in(request))
    below = [number for number in map(int, _COUNT.findall(words)) if number < count]
    most = max(below, default=1 if _ONE.search(words) else count // 2)
    return [most] if most else []


def medium(request: Request, words: str) -> list[int]:
    """The largest if the words are about size, and otherwise the newest, as the others have passed."""
    found = media.media_in(request)
    if _SIZE.search(words):
        found.sort(key=lambda each: each.characters)
    return [each.digest for each in found[-1:]]


def patterns(request: Request, words: str) -> list[int]:
    """The hashes of the patterns that the words quote, or else of all patterns."""
    found = [
        value for key, value in schemas.keywords_in(request) if key == "pattern" and isinstance(value, str)
    ]
    quoted = [pattern for pattern in found if len(pattern) > 3 and pattern in words]
    return list(map(hash, quoted or found))


def named_constraints(request: Request, words: str) -> set[str]:
    used = {key for key, _ in schemas.keywords_in(request)}
    return used.intersection(schemas.CONSTRAINTS, re.findall(r"\$?\w+", words))


def bounds(request: Request, words: str) -> set[str]:
    return {key for key, _ in schemas.keywords_in(request)}.intersection(schemas.BOUNDS)
