"""Errors about size: the window, the prompt and the reply cap.

A number is reported only where the wording says what it counts. A missing window costs one replay; a wrong
one would be learned.
"""

import re

from proxy.diagnosis.evidence import Evidence, wording
from proxy.diagnosis.kinds import CapTooLarge, Overflow

_MIN_WINDOW = 64

_CONTEXT = r"(?:context[ _-]?(?:length|window|size|limit)|max_model_len|max_seq_len|n_ctx|sequence length)"
_INPUT = r"\b(?:prompt|inputs?|messages|conversation|request|context)\b"
_EXCEEDS = r"(?:exceed|(?:longer|greater|larger|more) than|too (?:long|large|many)|over the)"
_CAP = (
    r"(?:max[_ ]?(?:completion|output|new)?[_ ]?tokens|n_predict|max_gen_len"
    r"|maximum (?:number of )?(?:output |completion )?tokens (?:you requested|value))"
)
_IS = r"[`'\"]?(?: is| of| only| limit| for this model| allowed)*[ :=(`]{1,4}"

OVERFLOW = wording(
    rf"{_EXCEEDS} ~ {_CONTEXT}",
    rf"{_CONTEXT} ~ (?:exceeded|overflow|too small|reached)",
    rf"maximum (?:{_CONTEXT}|prompt length|input length){_IS}%",
    r"\b(?:prompt|input|conversation|context)(?: length| text)?(?: is| was)? too (?:long|large)",
    rf"{_INPUT} ~ {_EXCEEDS} ~ (?:token limit|(?:max|maximum|allowed|model)[ _]length|max_prompt_tokens)",
    rf"(?:input|prompt) (?:tokens?|length) ~ {_EXCEEDS} ~ (?:limit|max)",
    r"too many (?:input|prompt|total) tokens",
    r"reduce the length of (?:the|your) (?:messages|prompt|input)",
    r"`inputs` (?:tokens \+ `max_new_tokens` must be|must have less than)",
    r"range of input length should be",
    r"n_keep ~ >= ?n_ctx",
)

# Each table is in order of trust: the first phrase that matches gives the number.
_WINDOW = [
    wording(phrase)
    for phrase in (
        r"context limit: % \+ % > #",
        rf"{_CONTEXT}{_IS}#",
        r"tokens > # max",
        r"`max_new_tokens` must be <= #",
        r"`inputs` must have less than #",
        r"input length should be \[1, ?#",
        rf"(?:max(?:imum)? (?:allowed |model |prompt |input )*(?:length|number of tokens)|max_prompt_tokens){_IS}#",
        r"#[ -](?:tokens? )?(?:maximum )?context",
        rf"\blimit{_IS}#",
    )
]
_PROMPT = [
    wording(phrase)
    for phrase in (
        r"# in (?:the|your) (?:messages|prompt)(?:[,;] # in the functions)?",
        r"# of text input(?:, # of image input)?(?:, # of tool input)?",
        r"context limit: # \+",
        r"(?<!at least )# `?(?:inputs?|prompt)`? tokens",
        r"(?:resulted in|request (?:has|contains)|prompt contains|too long:) # tokens",
        r"\b(?:request|prompt|input)(?: length| tokens| token count)?(?: is| of)?[ (]{1,2}#",
        r"current length is #",
        r"n_keep[: (]{1,3}#",
    )
]

# vLLM works out a missing cap as the window less the prompt, and then rejects its own result.
NO_ROOM = wording(r"max_tokens must be at least 1, got (?:-\d|0)")

CAP_TOO_LARGE = wording(
    rf"{_CAP} ~ (?:too (?:large|high|big)|exceed|less than|<=|at most|above max|range|between|% > %)",
    rf"{_CAP} ~ (?:cannot|can't|must not) be (?:greater|larger|more|higher) than",
    rf"(?:range|limit) (?:of|for) ~ {_CAP}",
)
# A cap's limit depends on the prompt as soon as the error brings the prompt or the window's size into it.
_SHARED_WITH_PROMPT = wording(
    rf"{_CONTEXT}{_IS}%", r"\b(?:inputs?|prompt)`? (?:tokens|length)", r"in the messages"
)
_COUNT = wording(r"(?<!code: )(?<!<)#( \(exclusive\))?")


def read_overflow(evidence: Evidence) -> Overflow:
    sizes = evidence.report.sizes
    window = sizes.get("n_ctx") or _first_count(_WINDOW, evidence.text)
    prompt = sizes.get("n_prompt_tokens") or _first_count(_PROMPT, evidence.text)
    return Overflow(window if window >= _MIN_WINDOW else None, prompt if prompt > 0 else None)


def read_no_room(evidence: Evidence) -> Overflow | None:
    return None if any(cap < 1 for cap in evidence.caps) else Overflow(None, None)


def read_cap(evidence: Evidence) -> CapTooLarge | None:
    """The limit is the largest count below the cap that was refused, however the sentence runs."""
    complaint = CAP_TOO_LARGE.search(evidence.text)
    if complaint is None or _SHARED_WITH_PROMPT.search(evidence.text):
        return None
    line = evidence.text[complaint.start() :].partition("\n")[0]
    counts = [_integer(digits) - bool(exclusive) for digits, exclusive in _COUNT.findall(line)]
    counts = [count for count in counts if count >= _MIN_WINDOW]
    if not evidence.caps:
        return CapTooLarge(min(counts, default=None))
    refused = max(evidence.caps)
    below = [count for count in counts if count < refused]
    if refused < 1 or (not below and any(count > refused for count in counts)):
        return None
    return CapTooLarge(max(below, default=None))


def _first_count(phrases: list[re.Pattern[str]], text: str) -> int:
    for phrase in phrases:
        if found := phrase.search(text):
            return sum(_integer(part) for part in found.groups() if part)
    return 0


def _integer(digits: str) -> int:
    return int(digits.replace(",", ""))
