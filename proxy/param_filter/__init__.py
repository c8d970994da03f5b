"""Rules that strip, rename or set the optional fields of a request.

`fields` says which fields must stay, `paths` finds a field in a body, and `rules` changes a body without
mutating it. Nothing here does IO or has a branch for any API.
"""

from proxy.param_filter.fields import Fields
from proxy.param_filter.rules import Rule, apply_rules

__all__ = ["Fields", "Rule", "apply_rules"]
