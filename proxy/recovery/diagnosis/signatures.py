"""The table of signatures, and `diagnose`, which goes down it.

An error's codes are tried against the whole table before its wording is, and precise wording before loose.
The first signature whose reader returns a diagnosis wins. An error about a key, a rate limit or a bill is
never diagnosed, whatever else it says.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

from proxy.param_filter import Fields
from proxy.param_filter.paths import Json
from proxy.recovery.diagnosis import complaints, histories, parameters, sizes
from proxy.recovery.diagnosis.error_body import read_error_body
from proxy.recovery.diagnosis.evidence import Evidence, wording
from proxy.recovery.diagnosis.kinds import (
    BrokenArguments,
    BrokenText,
    Diagnosis,
    Loading,
    MisplacedSystem,
    PoolExhausted,
    UnpairedCalls,
)
from proxy.recovery.diagnosis.quotes import QuoteFinder


@dataclass(frozen=True)
class Signature:
    """How to recognise one kind of error: by one of its `codes`, or by words that match `says`."""

    read: Callable[[Evidence], Diagnosis | None]
    """Returns the diagnosis of an error that matches, or None to go on to the next signature."""
    says: re.Pattern[str]
    unless: re.Pattern[str] | None = None
    """Words that keep `says` from counting."""
    codes: tuple[str, ...] = ()

    def matches(self, text: str) -> bool:
        return bool(self.says.search(text)) and not (self.unless and self.unless.search(text))


# An error inside a response with status 200 has its real status among its codes.
ACCOUNT_CODES = frozenset(
    {"401", "402", "429", "rate_limit_exceeded", "rate_limit_error", "insufficient_quota", "billing_error"}
)
ACCOUNT = wording(
    r"rate[ _-]?limit|throttl|tokens(?: per |/)(?:min|hour|day|month)|\bTP[MD]\b",
    r"\bquota\b|please wait before",
    r"\b(?:daily|weekly|monthly|usage|spending) (?:\w+ )?limit",
    r"\bcredits?\b|insufficient (?:balance|funds)|can only afford",
)

_POOL_EXHAUSTED = wording(r"context size has been exceeded", r"(?:find|no) ~ (?:slot|space) in the KV cache")
_LOADING = wording(r"(?:^|[-:] )loading model(?:\.|$)", r"\bmodel ~ is (?:still |currently )?loading")

SIGNATURES = (
    Signature(lambda _: BrokenArguments(), histories.BROKEN_ARGUMENTS),
    Signature(lambda _: BrokenText(), histories.BROKEN_TEXT),
    Signature(lambda _: PoolExhausted(), _POOL_EXHAUSTED),
    Signature(lambda _: Loading(), _LOADING),
    Signature(lambda _: MisplacedSystem(), histories.MISPLACED_SYSTEM),
    Signature(sizes.read_lost_query, sizes.LOST_QUERY, unless=sizes.FROM_A_TEMPLATE),
    Signature(sizes.read_no_room, sizes.NO_ROOM),
    Signature(sizes.read_cap, sizes.CAP_TOO_LARGE, unless=sizes.NOT_THE_CAP_ALONE),
    Signature(sizes.read_overflow, sizes.OVERFLOW, unless=sizes.OUT_OF_MEMORY, codes=sizes.OVERFLOW_CODES),
    Signature(parameters.read_rejection, complaints.ANY_COMPLAINT, codes=parameters.CODES),
    Signature(lambda _: UnpairedCalls(), histories.UNPAIRED_CALLS, unless=histories.ANOTHER_LACK),
    Signature(sizes.read_overflow, sizes.LIKELY_OVERFLOW, unless=sizes.ANOTHER_LIMIT),
)


def diagnose(status: int, payload: bytes, sent: Json, fields: Fields) -> Diagnosis | None:
    """Return what the upstream's error says about the request `sent`, or None if no signature matches."""
    quotes = QuoteFinder(sent)
    error = read_error_body(payload, quotes.is_quotation)
    if not ACCOUNT_CODES.isdisjoint({str(status), *error.codes}):
        return None
    evidence = Evidence(error, quotes.own_words(error.messages), sent, fields)
    matches = [signature for signature in SIGNATURES if not error.codes.isdisjoint(signature.codes)]
    if not ACCOUNT.search(evidence.text):
        matches += [signature for signature in SIGNATURES if signature.matches(evidence.text)]
    return next(filter(None, (signature.read(evidence) for signature in matches)), None)
