"""For the flaws that a request can have many of: which of them to repair, given the refusal's words."""

import re

from proxy.dialects.request import Request
from proxy.recovery.diagnosis.evidence import wording
from proxy.recovery.repairs import wordings
from proxy.recovery.repairs.flaws import media, schemas

_SIZE = wording(r"large|big|size|exceed|bytes|[KM]i?B\b|pixels")
_ONE = wording(r"\b(?:one|single) image")
_COUNT = re.compile(r"(?<![\w.\[-])\d{1,4}(?![\w\]-]|\.\d)")
_PLACE = re.compile(r"\b(?:messages|input)[.\[](\d{1,6})")


def stated_limit(request: Request, words: str) -> list[int]:
    """The largest number in the words that is below the count of images."""
    count = len(media.images_in(request))
    below = [number for number in map(int, _COUNT.findall(words)) if 0 < number < count]
    return [max(below)] if below else [1] * bool(_ONE.search(words))


def possible_limits(request: Request, words: str) -> list[int]:
    """Half the count of images, a quarter of it, and so on down to one."""
    count = len(media.images_in(request))
    return [count >> halvings for halvings in range(1, count.bit_length())]


def likeliest_media(request: Request, words: str) -> list[int]:
    """Every image and file. Where nothing else tells, the newest is first, as the others have passed."""
    places, is_about_size = set(map(int, _PLACE.findall(words))), bool(_SIZE.search(words))

    def suspicion(medium: media.Medium) -> tuple[int, ...]:
        size = medium.characters * is_about_size
        return medium.index in places, size, medium.is_mislabelled, medium.index, medium.number

    return [medium.digest for medium in sorted(media.media_in(request), key=suspicion, reverse=True)]


def refused_kinds(request: Request, words: str) -> list[media.MediaKind]:
    """The kinds of media of which the words say that the model takes none at all."""
    return [kind for kind, says in wordings.NONE_OF_A_KIND.items() if says.search(words)]


def patterns(request: Request, words: str) -> list[schemas.Constraint]:
    return [
        schemas.Constraint.of(key, value) for key, value in schemas.keywords_in(request) if key == "pattern"
    ]


def named_constraints(request: Request, words: str) -> list[schemas.Constraint]:
    """Those whose value the words quote. If they quote none, each keyword that they name, with any value."""
    named = set(re.findall(r"\$?\w+", words))
    used = [(key, value) for key, value in schemas.keywords_in(request) if key in schemas.CONSTRAINTS]
    quoted = [
        schemas.Constraint.of(key, value)
        for key, value in used
        if (key == "pattern" and isinstance(value, str) and len(value) > 3 and value in words)
        or (key in named and isinstance(value, str) and re.search(rf"['\"`]{re.escape(value)}['\"`]", words))
    ]
    # "Invalid pattern" is about one of them, so patterns that are not quoted are left to guesses.
    return quoted or [schemas.Constraint(key) for key, _ in used if key in named and key != "pattern"]


def bounds(request: Request, words: str) -> list[schemas.Constraint]:
    return [schemas.Constraint(key) for key, _ in schemas.keywords_in(request) if key in schemas.BOUNDS]
