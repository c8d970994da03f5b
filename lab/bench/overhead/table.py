"""Markdown tables, in the form that the docs hold them."""

from collections.abc import Iterable, Sequence

_SCALES = {"s": 1, "ms": 1e3, "µs": 1e6, "MiB": 2**-20}


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def amount(value: float, unit: str) -> str:
    """Seconds or bytes in this unit."""
    scaled = value * _SCALES[unit]
    return f"{scaled:.{0 if abs(scaled) >= 100 else 1 if abs(scaled) >= 10 else 2}f} {unit}"


def verdict(target: str, is_met: bool) -> str:
    return f"{target}, {'met' if is_met else '**missed**'}"
