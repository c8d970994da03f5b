"""The rules for a route's `strip_params`, which apply to requests of every API."""

from proxy.param_filter import Rule
from proxy.param_filter.fields import EVERY_DIALECT
from proxy.param_filter.paths import parse_path


def strip_rule(path: str) -> Rule:
    """The rule for one entry of the always-strip list, or a ValueError that says why there can be none."""
    parsed = parse_path(path)
    if parsed[0] in EVERY_DIALECT.caps:
        raise ValueError(f"{path!r} is a reply cap, which is lowered or renamed but never stripped")
    if EVERY_DIALECT.is_essential(parsed):
        raise ValueError(f"{path!r} is essential: a request would mean something else without it")
    return Rule(parsed)
