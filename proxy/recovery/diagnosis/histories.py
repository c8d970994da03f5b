"""Errors about a damaged history: broken arguments, unpaired calls, half a character, misplaced roles.

Some upstreams name the damage. Others only say that they could not read the request, and that is taken for
damage only if the request can have it.
"""

import json

from proxy.recovery.diagnosis.evidence import Evidence, wording
from proxy.recovery.diagnosis.kinds import BrokenText, UnpairedCalls
from proxy.recovery.diagnosis.mentions import FieldIndex

_CALL = r"(?:tool|function)[ _-]?(?:calls?|use)"
_CALL_ID = rf"(?:{_CALL}|tool|call)[ _]ids?"
_RESULT = (
    r"(?:(?:tool|function)\W?[ _-]?(?:call[ _])?(?:result|response|output|message|role)|role\W{1,3}tool\b)"
)
_PAIRING = (
    r"(?:preced|previous|correspond|match|follow(?!ing)|respon(?:se to|ding to)|without|not found|orphan"
    r"|immediately)"
)
_NOT_JSON = r"(?:valid JSON|JSON (?:format|object|string)|pars(?:e|ing)\b|malformed)"

BROKEN_ARGUMENTS = wording(
    rf"(?:parse|parsing|decode|invalid|malformed)(?: \w+){{0,2}} (?:{_CALL}|tool|function) arguments",
    rf"(?:{_CALL}|function)[^\n]{{0,40}}?arguments ~ {_NOT_JSON}",
    rf"invalid JSON ~ {_CALL}",
)

UNPAIRED_CALLS = wording(
    rf"(?:{_RESULT}|{_CALL_ID}) ~ {_PAIRING}",
    rf"(?:\bno|missing|expected|without|number of|orphan\w*|followed by) ~ {_RESULT}",
    rf"\bno {_CALL} found|(?:unexpected|unknown|unmatched) `?{_CALL_ID}",
    rf"{_CALL}s? and (?:result|response)s? ~ match|number of {_CALL} and",
    rf"{_CALL} turn comes immediately",
)
# Other things that a call can lack, and ids that are merely of the wrong form.
ANOTHER_LACK = wording(r"signature|reasoning|thinking|pattern|not (?:permitted|supported)|unsupported")

# Strict templates see a call with no result as two user turns in a row.
OUT_OF_TURN = wording(r"roles? (?:must|should) alternate")

MISPLACED_SYSTEM = wording(
    r"system (?:message|prompt|role)s? ~ (?:at the (?:beginning|start)|be (?:the )?first)"
)

BROKEN_TEXT = wording(
    r"surrogates? (?:U\+D|not allowed|pair|in string)",
    r"(?:lone|unpaired|invalid|low|high|leading|trailing) surrogate",
    r"unexpected end of hex escape",
)
UNREADABLE = wording(r"JSON|unicode|utf-?8|decod|encod|pars(?:e|ing)\b")


def read_out_of_turn(evidence: Evidence) -> UnpairedCalls | None:
    index = FieldIndex(evidence.sent)
    has_calls = any(index.resolve(name) for name in ("tool_calls", "tool_call_id", "call_id", "tool_use_id"))
    return UnpairedCalls() if has_calls else None


def read_unreadable(evidence: Evidence) -> BrokenText | None:
    try:
        json.dumps(evidence.sent, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        return BrokenText()
    except (RecursionError, ValueError):
        pass
    return None
