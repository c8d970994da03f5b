"""The words that point to each flaw. They only say what to try first, so they can be loose and incomplete."""

from proxy.diagnosis.evidence import wording

_ORDER = r"alternat|consecutive|successive|in a row|interleav|(?:role|message)s? order|order of (?:role|mess)"
_IMAGE = r"(?:image|picture|screenshot|multi[ -]?modal|\bvision|visual)"
_NO_VISION = rf"{_IMAGE} ~ (?:support|allow|enabled)|(?:support|accept|not an?) ~ {_IMAGE}|text[ -]only"
_PART = r"(?:content|part|block|chunk)s?(?:\[\d*\])?[ ._]types?|'type' must|unknown variant"
_OUTPUT = r"(?:output|result) ~ text"
_EMPTY = r"empty|blank|whitespace|at least (?:one|1) (?:part|item|char|block)"
_PREFILL = r"prefill|pre-fill|(?:last|final) (?:message|role|turn)|end (?:with|in|on) ~ (?:user|assistant)"
_CALL = r"(?:tool|call|function)"

# What a message holds
ITEM = wording(r"\bitem\b")
UNKNOWN_ITEM = wording(r"\bitem\b ~ (?:type|content|summary)|type of 'item")
UNKNOWN_PART = wording(_PART, _OUTPUT)
IMAGE = wording(_IMAGE)
NO_IMAGES = wording(_NO_VISION, _PART)
NO_FILES = wording(r"(?:file|document|pdf|audio|video) ~ support", _PART)
TEXT_RESULTS = wording(_NO_VISION, _PART, _OUTPUT)
IMAGE_COUNT = wording(
    rf"(?:at most|too (?:many|much)|more than|up to|number of) ~ (?:{_IMAGE}|media)",
    rf"(?:only (?:\w+ )?(?:one|%)|single) {_IMAGE}",
    rf"(?:max|limit)\w* ~ % {_IMAGE}|(?:images|image count) ~ (?:limit|max|exceed)|max\w*[ _]images",
)
IMAGE_SIZE = wording(r"bytes|[KM]i?B\b|pixels|dimension")
BAD_IMAGE = wording(
    rf"{_IMAGE} ~ (?:too (?:large|big|small)|exceeds?|dimension|corrupt|truncated|(?:not |in)valid)",
    rf"(?:decod|process|load|download|identify|read|pars)\w*(?: \w+)? {_IMAGE}",
    r"(?:invalid|corrupt\w*|an unsupported) image\b",
    r"image (?:format|type)|(?:media|mime)[ _]?type|image/\w",
)
ANY_IMAGE = wording(r"\bmodel\b ~ (?:not|n't)|mmproj|image input|unknown variant")

# Whose turn it is
ORDER = wording(_ORDER)
SYSTEM = wording(_ORDER, r"(?:system|developer)\W+(?:message|prompt|role)|role\W+system|roles? ~ supported")
NO_SYSTEM = wording(r"(?:system|developer) ~ not (?:supported|enabled|allowed)|not support ~ system")
TWO_ASSISTANTS = wording(_ORDER, r"(?:2|two|more|multiple) assistant|assistant\W+ after ~ assistant")
TWO_USERS = wording(_ORDER, r"(?:2|two|multiple) user|user\W+ after ~ user")
USER_AFTER_RESULT = wording(_ORDER, r"user\W+(?:\w+ ){0,3}(?:after|follow) ~ tool")
NO_USER = wording(_ORDER, r"(?:start|begin)s? with ~ user|first ~ user|no user|after a user")
EMPTY_MESSAGE = wording(_EMPTY, r"content\W+ or ~ tool.calls|following item")
PREFILL = wording(_PREFILL)
THINKING_PREFILL = wording(rf"(?:{_PREFILL}) ~ think|think ~ (?:{_PREFILL})")

# Calls
REPEATED = wording(r"duplicat|unique|repeat|more than once|already (?:used|exists)")
CALL_ID = wording(rf"{_CALL} ~ (?:(?<![a-z])ids?\b|identifier)|toolUseId")
PARALLEL = wording(rf"(?:single|one|parallel|multiple) {_CALL}")
REASONING = wording(
    r"\b(?:reasoning|thinking) ~ (?:missing|required|passed back|must (?:be|have|include))",
    r"(?:missing|requires?|without|lacks?|expected) ~ (?:reasoning|thinking)",
)
SIGNED = wording(r"signature|expected `thinking")

# The form of content
EMPTY = wording(_EMPTY)
NOT_A_STRING = wording(r"content ~ (?:string|null)|expected a string|concatenate")

# Schemas
SCHEMA = wording(r"schema|grammar|GBNF|regex|\$(?:ref|defs)\b|repetition")
ANSWER_SCHEMA = wording(r"response_format|text\.format|output_(?:format|config)")
REFERENCE = wording(r"\bref\b|\$defs|definitions")
UNANCHORED = wording(r"anchor|pattern must (?:start|begin)")
LARGE_BOUND = wording(r"repetition|(?:max|min)(?:Length|Items) ~ (?:large|exceed)")
UNKNOWN_SCHEMA = wording(r"unrecognized schema")
PATTERN = wording(r"regex|(?:schema|invalid|unsupported) ~ pattern")
