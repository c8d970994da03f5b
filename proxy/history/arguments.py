"""Tool-call arguments: whether a server can parse them, and what to send when it cannot."""

import json
import re
from typing import NoReturn

LONE_SURROGATE = re.compile("[\ud800-\udfff]")
REPLACEMENT = "\ufffd"
_QUOTED_CHARACTERS = 300


def refuse_constant(constant: str) -> NoReturn:
    """Reject NaN and Infinity, which Python's parser accepts and servers' parsers don't."""
    raise ValueError(f"{constant} is not a JSON value")


_decode = json.JSONDecoder(parse_constant=refuse_constant).decode
_encode = json.JSONEncoder(sort_keys=True, ensure_ascii=False, allow_nan=False).encode


def canonical(arguments: str) -> str | None:
    """Return one spelling for all the ways to serialise these arguments, or None if they are not JSON."""
    try:
        return _encode(_decode(arguments))
    except (ValueError, RecursionError):
        return None


def is_whole(spelling: str | None) -> bool:
    """Return whether arguments with this canonical spelling get past a strict parser."""
    return spelling is not None and (spelling.isascii() or not LONE_SURROGATE.search(spelling))


def mended(arguments: str) -> str:
    """Return arguments that parse. A cut-off call is not completed, or the model would take it for whole."""
    if not arguments.strip():
        return "{}"
    spelling = canonical(arguments) or json.dumps(
        {
            "error": "The arguments of this call were cut off or malformed, and are not valid JSON.",
            "began_with": arguments[:_QUOTED_CHARACTERS],
        },
        ensure_ascii=False,
    )
    return LONE_SURROGATE.sub(REPLACEMENT, spelling)
