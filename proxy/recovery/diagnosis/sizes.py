"""Errors about size: the window, the prompt and the reply cap.

A number is reported only where the wording says what it counts. A missing window costs one replay; a wrong
one would be learned.
"""

import re

from proxy.recovery.diagnosis.evidence import Evidence, wording
from proxy.recovery.diagnosis.kinds import CapTooLarge, Overflow

# Smaller numbers are indices, lower bounds and the like.
_MIN_COUNT = 64

_CONTEXT = (
    r"(?:context[ _-]?(?:length|window|size|limit)|max[_-]model[_-]len|max_seq_len|max_total_tokens"
    r"|max_(?:prompt|input)_(?:tokens|length)|n_ctx|num_ctx|(?:sequence|model|session) len(?:gth)?)"
)
_INPUT = r"\b(?:prompts?|inputs?|messages|conversation|history|context)\b"
_EXCEEDS = (
    r"(?:exceed|(?:longer|greater|larger|more|bigger) than|too (?:long|large|big)|overflow|beyond"
    r"|(?:over|above) the|(?:not|n't) fit)"
)
_CAP = (
    r"(?:max(?:imum)?[_ ]?(?:completion|output|new|generated)?[_ ]?tokens?(?![ _]limit)|n_predict|max_gen_len"
    r"|(?:output|completion) tokens?)"
)
_IS = r"[`'\"]?(?: (?:is|of|only|limit|allowed|(?:for|of) (?:this|the) model)){0,4}[ :=(`]{1,4}"

OVERFLOW_CODES = (
    "exceed_context_size_error",
    "context_length_exceeded",
    "context_window_exceeded",
    "context_exceeded",
    "model_context_window_exceeded",
    "model_max_prompt_tokens_exceeded",
    "prompt_too_long",
)
OVERFLOW = wording(
    rf"{_EXCEEDS} ~ {_CONTEXT}",
    rf"{_CONTEXT} ~ (?:exceed|overflow|too small|not enough|reached|is full)",
    rf"(?:maximum|reached) (?:{_CONTEXT}|prompt length|input length)(?:{_IS}%| of %)",
    rf"(?:less than|<=|at most) (?:the )?`?{_CONTEXT}{_IS}%|\bbut ~ {_CONTEXT}{_IS}%",
    rf"{_INPUT}[^.\n]{{0,30}}(?:\+|plus|and) `?{_CAP} ~ {_EXCEEDS}",
    r"reduce (?:the length of )?(?:the|your) (?:messages|prompt|input)",
    r"`inputs` (?:tokens \+ `max_new_tokens` must be|must have less than)",
    r"range of input length should be",
    r"n_keep ~ >= ?n_ctx",
    r"(?:输入|上下文|prompt) ~ (?:超长|过长|超过|超出)",
)
OUT_OF_MEMORY = wording(r"error loading|failed to (?:load|allocate)")

# These phrases could be about an image or one string too, so they count only without `ANOTHER_LIMIT`.
LIKELY_OVERFLOW = wording(
    rf"{_INPUT}(?: \w+| \(% tokens\)){{0,2}} too (?:long|large|big)",
    rf"{_INPUT} ~ {_EXCEEDS}\w*(?: \w+){{0,3}} (?:token|length)",
    rf"(?:\btokens\b|token count|(?:prompt|input|total|max) length) ~ {_EXCEEDS}",
    rf"{_EXCEEDS} ~ (?:token limit|% tokens|number of tokens)",
    r"token limit ~ (?:exceeded|reached)",
    r"too many (?:\w+ )?tokens",
    r"(?:input|prompt) (?:tokens?|length|token count) ~ (?:must be|supports? up to)",
    r"max size: % tokens",
)
ANOTHER_LIMIT = wording(
    r"\b(?:images?|audio|video|files?|documents?|bytes|[KMG]i?B|array|string|batch|schema|stop|name|id)\b",
    r"description|deadline|timed? ?out|budget|output (?:token|limit)|completion tokens|max_tokens",
)

# Each table is in order of trust: the first phrase that matches gives the number.
_WINDOW = [
    wording(phrase)
    for phrase in (
        r"% \+ % > #",
        rf"{_CONTEXT}{_IS}#(?! >)",
        r"% (?:tokens )?> #",
        r"#[ -](?:tokens? )?(?:maximum )?context",
        r"`max_new_tokens` must be <= #|`inputs` must have less than #",
        r"input length should be \[\d, ?#",
        rf"max(?:imum)?(?: (?:allowed|supported|prompt|input|total|token|number of)){{0,3}}"
        rf"(?: length|(?<!max) tokens| size)?{_IS}#",
        rf"\blimit{_IS}#",
        r"supports? up to #",
    )
]
_PROMPT = [
    wording(phrase)
    for phrase in (
        r"# in (?:the|your) (?:messages|prompt)(?:[,;] # in the functions)?",
        r"# of text input(?:, # of image input)?(?:, # of tool input)?",
        r"# tokens (?:from|in) the (?:input|prompt|messages)",
        r"(?<!at least )(?<!bound for )# `?(?:inputs?|prompt)`? tokens",
        r"(?:resulted in|(?:request|prompt|messages) (?:has|have|contains)|too long:|the first) # tokens",
        r"\b(?:request|prompt|input)(?:[ _]\(?(?:length|tokens|token count))?"
        r"(?: is| of)?[ :(]{1,2}#",
        r"# \+ % > %|# tokens > %",
        r"(?:too long:|current length is|given:) #|(?:requested|number of) tokens \(#|n_keep[: (]{1,3}#",
    )
]
# In "the maximum input length of 4096" the number is the window, though it follows "input length".
_NAMED_LIMIT = wording(rf"max(?:imum)?(?: \w+)? (?:prompt|input) (?:length|tokens){_IS}%")
# A limit is on the prompt alone only if the error says so, and names neither a context nor the reply.
_INPUT_LIMIT = wording(
    r"\b(?:input|prompt) tokens?\b ~ (?:exceed|limit)",
    r"max(?:imum)?[ _](?:allowed )?input[ _](?:length|tokens)",
    r"range of input length|input (?:token )?limit",
)
_SHARED_LIMIT = wording(r"context|model[_ -]len|seq(?:uence)?[_ ]len|n_ctx|total|completion|output", _CAP)

# vLLM works out a missing cap as the window less the prompt, and then rejects its own result.
NO_ROOM = wording(r"max_tokens must be at least 1, got (?:-\d|0)")

# Ollama drops the oldest messages of a prompt that is too long, and then misses the user's. Elsewhere these
# words come from a chat template, which says so, and are about the history as it was sent.
LOST_QUERY = wording(r"no user query found")
FROM_A_TEMPLATE = wording(r"jinja|template|raise_exception")

CAP_TOO_LARGE = wording(
    rf"{_CAP} ~ (?:too (?:large|high|big)|exceed|less than|<=|at most|above|range|between|limited|> %|范围)",
    rf"{_CAP} ~ (?:(?:cannot|can't|not) be|is) (?:greater|larger|more|higher) than",
    rf"{_CAP} ~ (?:must|should) be (?:in )?[\[(]",
    rf"(?:range|limit|(?:maximum|largest)(?: allowed)? value) (?:of|for) ~ {_CAP}",
    r"(?:exceeds?|at most|up to) ~ (?:output|completion) (?:tokens?|limit)",
)
# An error that also names the prompt or the window's size is not about the model's own output limit.
NOT_THE_CAP_ALONE = wording(
    rf"{_CONTEXT}{_IS}%",
    r"\b(?:inputs?|prompt)`? (?:tokens|length)|in the messages|input and|prompt (?:\+|plus|and)",
    r"(?:higher|larger|increase) ~ max_|budget",
)
_COUNT = wording(r"#( \(exclusive\))?")
# Limits are round. The odd number in "context window exceeds limit (2013)" is the error's own code.
_NOT_TOKENS = wording(r"\(\d{3}[13579]\)(?=$| \()", r"% (?:char|bytes|words)")


def read_overflow(evidence: Evidence) -> Overflow:
    sizes, text = evidence.error.sizes, _NOT_TOKENS.sub("", evidence.text)
    window = sizes.get("n_ctx") or _first_count(_WINDOW, text)
    prompt = sizes.get("n_prompt_tokens") or _first_count(_PROMPT, _NAMED_LIMIT.sub("", text))
    if window < _MIN_COUNT:
        return Overflow(None, prompt or None)
    is_input_limit = bool(_INPUT_LIMIT.search(text)) and not (sizes or _SHARED_LIMIT.search(text))
    return Overflow(window, prompt or None, is_input_limit)


def read_no_room(evidence: Evidence) -> Overflow | None:
    return None if any(cap < 1 for cap in evidence.caps) else Overflow(None, None)


def read_lost_query(evidence: Evidence) -> Overflow | None:
    """Return an overflow only if the request did hold words of the user's."""
    history = evidence.sent.get(evidence.fields.history)
    has_query = any(map(_is_query, history)) if isinstance(history, list) else bool(history)
    return Overflow(None, None) if has_query else None


def _is_query(message: object) -> bool:
    match message:
        case {"role": "user", "content": str(text)}:
            return not text.lstrip().startswith("<tool_response>")
        case {"role": "user", "content": list(parts)}:
            return any(isinstance(part, dict) and part.get("type") != "tool_result" for part in parts)
    return False


def read_cap(evidence: Evidence) -> CapTooLarge | None:
    """Take for the limit the largest number in the sentence that is below the cap which was sent."""
    text = _NOT_TOKENS.sub("", evidence.text)
    complaint = CAP_TOO_LARGE.search(text)
    line = text[complaint.start() if complaint else 0 :].partition("\n")[0]
    counts = [_integer(digits) - bool(exclusive) for digits, exclusive in _COUNT.findall(line)]
    counts = [count for count in counts if count >= _MIN_COUNT]
    if not evidence.caps:
        return CapTooLarge(min(counts, default=None))
    refused = max(evidence.caps)
    below = [count for count in counts if count < refused]
    if refused < _MIN_COUNT or (not below and any(count > refused for count in counts)):
        return None
    return CapTooLarge(max(below, default=None))


def _first_count(phrases: list[re.Pattern[str]], text: str) -> int:
    for phrase in phrases:
        if found := phrase.search(text):
            return sum(_integer(part) for part in found.groups() if part)
    return 0


def _integer(digits: str) -> int:
    return int(digits.replace(",", ""))
