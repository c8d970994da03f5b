"""The weight of a text: its tokens, before calibration."""

import string
from collections.abc import Callable
from pathlib import Path

from proxy.errors import SettingsError

Weigh = Callable[[str], int]


def _classes() -> bytes:
    table = bytearray(b"." * 128 + b"u" * 64 + b"." * 64)  # `u` continues a character outside ASCII
    for members, symbol in (
        (string.ascii_lowercase, "a"),
        (string.ascii_uppercase, "A"),
        (string.digits, "0"),
        (" \t", " "),
        ("\r\n", "\n"),
    ):
        for member in members:
            table[ord(member)] = ord(symbol)
    return bytes(table)


_CLASSES = _classes()

# Tokens start where the class of character changes, so counting such places follows a tokenizer from prose to
# code, logs and base64, where counting bytes is off by a factor of three. The costs are a least-squares fit
# to a byte-pair tokenizer on agents' transcripts.
_COSTS = (
    (b"a", 0.06),
    (b"A", 0.69),
    (b"0", 1.1),
    (b".", 0.86),
    (b"\n", 0.88),
    (b"u", 0.5),
    (b" ", 0.08),
    (b" a", 0.65),
    (b".a", 1.2),
    (b"0a", 0.67),
    (b"aA", 1.25),
    (b"..", -1.1),
    (b"." * 8, -1.5),
    (b"a" * 12, 1.5),
)
_SLICE = 1 << 16  # other threads can run between slices


def estimate(text: str) -> int:
    """Estimate a text's tokens without a tokenizer."""
    total = 0.0
    for start in range(0, len(text), _SLICE):
        shape = text[start : start + _SLICE].encode(errors="replace").translate(_CLASSES)
        total += sum(shape.count(pattern) * cost for pattern, cost in _COSTS)
    return int(total) + bool(text)


def weigher(tokenizer: str | None) -> Weigh:
    """Count with a `tokenizer.json` file or a Hugging Face model's tokenizer, or else estimate."""
    if tokenizer is None:
        return estimate
    from tokenizers import Tokenizer

    path = Path(tokenizer).expanduser()
    path = path / "tokenizer.json" if path.is_dir() else path
    try:
        is_file = path.exists() or path.suffix == ".json"
        loaded = Tokenizer.from_file(str(path)) if is_file else Tokenizer.from_pretrained(tokenizer)
        compiled = loaded.compile()
    except Exception as error:  # the library and the hub's client raise many kinds
        reason = str(error).strip().partition("\n")[0]
        raise SettingsError(f"tokenizer: cannot load {tokenizer!r}: {reason}") from error

    def count(text: str) -> int:
        whole = text.encode(errors="replace").decode()
        return len(compiled.encode(whole, add_special_tokens=False, truncation=None, padding=None))

    return count
