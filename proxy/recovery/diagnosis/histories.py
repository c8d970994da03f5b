"""The words of errors about a damaged history: broken arguments, unpaired calls, half a character."""

from proxy.recovery.diagnosis.evidence import wording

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
# An error with these words is about something else that a call lacks, or about the form of its id.
ANOTHER_LACK = wording(r"signature|reasoning|thinking|pattern|not (?:permitted|supported)|unsupported")

MISPLACED_SYSTEM = wording(
    r"system (?:message|prompt|role)s? ~ (?:at the (?:beginning|start)|be (?:the )?first)"
)

BROKEN_TEXT = wording(
    r"surrogates? (?:U\+D|not allowed|pair|in string)",
    r"(?:lone|unpaired|invalid|low|high|leading|trailing) surrogate",
    r"unexpected end of hex escape",
)
