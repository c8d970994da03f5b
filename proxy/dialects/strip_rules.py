"""The rules for a route's `strip_params`, which apply to requests of every API."""

from proxy.dialects import DIALECTS, EVERY_CAP
from proxy.param_filter import Rule
from proxy.param_filter.paths import parse_path


def strip_rule(path: str) -> Rule:
    """Return the rule for one entry of `strip_params`. Raises ValueError if the field has to stay."""
    parsed = parse_path(path)
    if parsed[0] in EVERY_CAP:
        raise ValueError(f"{path!r} is a reply cap, which is lowered or renamed but never stripped")
    may_hold_answer_format = parsed == ("output_config",)
    if may_hold_answer_format or any(dialect.fields.is_essential(parsed) for dialect in DIALECTS):
        raise ValueError(f"{path!r} is essential: a request would mean something else without it")
    return Rule(parsed)
