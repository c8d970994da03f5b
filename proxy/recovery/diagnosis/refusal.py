"""Reading an error that may be about the history, in any words, for the search for repairs."""

import re
from dataclasses import dataclass, field

from proxy.param_filter import Fields
from proxy.param_filter.paths import Json
from proxy.recovery.diagnosis.error_body import read_error_body
from proxy.recovery.diagnosis.evidence import wording
from proxy.recovery.diagnosis.quotes import QuoteFinder
from proxy.recovery.diagnosis.signatures import ACCOUNT, ACCOUNT_CODES

_BAD_REQUEST = frozenset({"400", "422"})
_TRY_LATER = frozenset({"408", "503", "504", "529"})
_TEMPLATE = wording(r"jinja|template|grammar")
_FAULT = wording(
    r"support|must|invalid|allow|requir|\bexpected|only|decod|pars|too |exceed|missing|duplicat|compatib"
)
_TOO_LARGE = wording(r"(?:entity|payload|body|request|content)(?: size)?(?: is)? too (?:large|big)")
# The proxy must not reword a request until a content filter lets it through.
_POLICY = wording(
    r"safety|moderat|content[ _](?:management )?(?:policy|filter)|flagged|inappropriate|guardrail"
)
_ELSEWHERE = wording(
    r"api[ _-]?key|\bmodel ~ (?:not found|not exist)|(?:unknown|invalid) model",
    r"--jinja|signature|enable_thinking must",
    r"(?:unsupported|unrecognized) (?:param|request argument)|'tools': array|too many tools",
)


@dataclass(frozen=True)
class Refusal:
    text: str = field(repr=False)
    """The error's own words, its codes and the fields that it blames. It is never kept after its request."""
    is_complaint: bool
    """Whether the error finds fault with the request. A server's own failure may name an image by chance."""
    may_be_any_flaw: bool
    """Whether the error calls the request bad, and blames nothing outside the history and the tools."""
    is_too_large: bool
    """Whether the request's body has more bytes than a gateway takes."""


def read_refusal(status: int, payload: bytes, sent: Json, fields: Fields) -> Refusal | None:
    """Return None for an error about the account, the load or a content policy, which no repair is for."""
    quotes = QuoteFinder(sent)
    error = read_error_body(payload, quotes.is_quotation)
    codes = {str(status), *error.codes}
    text = "\n".join([quotes.own_words(error.messages), *error.params, *sorted(error.codes)])
    if isinstance(model := sent.get("model"), str) and len(model) > 3:
        text = text.replace(model, "")  # a model's name may hold such words as "vision" and "thinking"
    if codes & (ACCOUNT_CODES | _TRY_LATER) or status == 403 or ACCOUNT.search(text) or _POLICY.search(text):
        return None
    parameters = {*sent, "response_format"} - {fields.history, "model", "system", "tools", "user"}
    blames_another = _ELSEWHERE.search(text) or not parameters.isdisjoint(re.findall(r"\w+", text))
    is_bad = codes & _BAD_REQUEST or _TEMPLATE.search(text)
    return Refusal(
        text,
        is_complaint=bool(is_bad or _FAULT.search(text)),
        may_be_any_flaw=bool(is_bad and not blames_another),
        is_too_large="413" in codes or bool(_TOO_LARGE.search(text)),
    )
