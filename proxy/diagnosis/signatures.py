"""The table of signatures, and `diagnose`, which goes down it.

An error's codes are tried against the whole table before its wording is. The first signature whose reader
returns a diagnosis wins. Errors about who may ask, or how often, are never diagnosed, whatever else they say.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

from proxy.diagnosis import parameters, sizes
from proxy.diagnosis.evidence import Evidence, wording
from proxy.diagnosis.kinds import (
    BrokenArguments,
    BrokenText,
    Diagnosis,
    Loading,
    PoolExhausted,
    UnpairedCalls,
)
from proxy.diagnosis.quotes import own_words
from proxy.diagnosis.report import read_report
from proxy.param_filter import Fields
from proxy.param_filter.paths import Json


@dataclass(frozen=True)
class Signature:
    read: Callable[[Evidence], Diagnosis | None]
    wording: re.Pattern[str]
    codes: tuple[str, ...] = ()


# Inside a 200 the real status is among the codes.
_ACCOUNT_CODES = frozenset(
    {
        "401",
        "402",
        "429",
        "rate_limit_exceeded",
        "rate_limit_error",
        "insufficient_quota",
        "authentication_error",
    }
)
_ACCOUNT = wording(
    r"rate[ _-]?limit|tokens per (?:min|hour|day)|\bTP[MD]\b|\bquota\b",
    r"more credits|credit balance|insufficient (?:credits|balance|funds)|can only afford",
)

_CALL = r"(?:tool|function)[ _-]?(?:calls?|use)"
_RESULT = (
    r"(?:(?:tool|function)[ _-]?(?:call[ _])?(?:results?|responses?|outputs?|messages?|role)|role\W{1,3}tool)"
)

_BROKEN_TEXT = wording(
    r"surrogates? (?:U\+D|not allowed|pair|in string)",
    r"(?:lone|unpaired|invalid|no low|no high|leading|trailing) surrogate",
    r"unexpected end of hex escape",
)
_BROKEN_ARGUMENTS = wording(
    rf"(?:failed to parse|invalid|malformed|error parsing) {_CALL} arguments",
    rf"(?:{_CALL}|function) ~ arguments ~ (?:valid JSON|invalid JSON|JSON format|JSON object)",
    r"invalid function arguments json",
)
_UNPAIRED_CALLS = wording(
    rf"{_RESULT} ~ (?:must be a response to|no previous|without a|must have a corresponding|must follow)",
    rf"{_CALL} ~ (?:must be followed by|without ~ {_RESULT})",
    r"no tool (?:output|call) found for",
    r"not the same number of function calls and responses",
    r"number of function response parts is equal",
    r"function response turn comes immediately after",
    r"unexpected role 'tool' after",
    r"tool[ _](?:call|use)[ _]id ~ not found",
    r"unexpected `?tool[ _](?:call|use)[ _]id",
)
_POOL_EXHAUSTED = wording(r"context size has been exceeded", r"(?:find|no) ~ (?:slot|space) in the KV cache")
_LOADING = wording(r"^loading model", r"model ~ is (?:still |currently )?loading")

SIGNATURES = (
    Signature(lambda _: BrokenArguments(), _BROKEN_ARGUMENTS),
    Signature(lambda _: BrokenText(), _BROKEN_TEXT),
    Signature(lambda _: UnpairedCalls(), _UNPAIRED_CALLS),
    Signature(lambda _: PoolExhausted(), _POOL_EXHAUSTED),
    Signature(lambda _: Loading(), _LOADING),
    Signature(sizes.read_no_room, sizes.NO_ROOM),
    Signature(sizes.read_cap, sizes.CAP_TOO_LARGE),
    Signature(
        sizes.read_overflow,
        sizes.OVERFLOW,
        codes=("exceed_context_size_error", "context_length_exceeded", "model_max_prompt_tokens_exceeded"),
    ),
    Signature(parameters.read_rejection, parameters.REJECTION, codes=parameters.CODES),
)


def diagnose(status: int, payload: bytes, sent: Json, fields: Fields) -> Diagnosis | None:
    """What would cure the upstream's answer to the request `sent`, or None to pass it on unchanged."""
    report = read_report(payload)
    if not _ACCOUNT_CODES.isdisjoint({str(status), *report.codes}):
        return None
    evidence = Evidence(report, own_words(report.messages, sent), sent, fields)
    matches = [signature for signature in SIGNATURES if not report.codes.isdisjoint(signature.codes)]
    if not _ACCOUNT.search(evidence.text):
        matches += [signature for signature in SIGNATURES if signature.wording.search(evidence.text)]
    return next(filter(None, (signature.read(evidence) for signature in matches)), None)
