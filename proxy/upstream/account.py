"""An account: one credential with the headers that change what an upstream does for it.

Providers give each key its own limits, and a header can switch on a parameter or a larger window, or choose
an endpoint behind a gateway. So no lesson passes from one account to another.
"""

import re
from dataclasses import dataclass

from proxy.upstream.link import Headers

_ACCOUNT_HEADER = re.compile(
    rb"(?!.*idempotency).*(?:auth|key|token|secret|beta|feature).*"
    rb"|.*(?:provider|backend|deployment|target|region|route|routing|config|model|tier|tags|tenant).*"
    rb"|(?:anthropic|api)-version|openai-(?:organization|project)"
)


def account_id(headers: Headers, query: str = "") -> int:
    """Return a number that is equal for requests which an upstream treats alike. It reveals no key."""
    return hash((query, *sorted(header for header in headers if _ACCOUNT_HEADER.fullmatch(header[0]))))


@dataclass
class Account:
    probed: float | None = None
    """When the upstream was last asked about the model. One key may be shown what another is not."""
