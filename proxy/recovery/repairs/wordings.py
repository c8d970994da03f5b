"""The words that point to each flaw.

Most only say what to try first, so they can be loose and incomplete. Words for which something is hidden from
other conversations too must state that a whole kind is refused. Where they miss, each item is guessed at.
"""

from proxy.recovery.diagnosis.evidence import wording
from proxy.recovery.repairs.flaws.media import MediaKind

_ORDER = r"alternat|consecutive|successive|in a row|interleav|(?:role|message)s? order|order of (?:role|mess)"
_IMAGE = r"(?:image|picture|screenshot|multi[ -]?modal|\bvision|visual)"
_PART = r"(?:content|part|block|chunk)s?(?:\[\d*\])?[ ._]types?|'type' must|unknown variant"
_ONLY_TEXT_OUTPUT = r"(?:output|result)s? (?:of (?:a )?tool calls? )?(?:must|should|can) (?:only )?be ~ text"
_EMPTY = r"empty|blank|whitespace|at least (?:one|1) (?:part|item|char|block)"
_PREFILL = r"prefill|pre-fill|(?:last|final) (?:message|role|turn)|end (?:with|in|on) ~ (?:user|assistant)"
_CALL = r"(?:tool|call|function)"

_UNQUALIFIED = r"(?: (?:by|for|on|with|in) (?:(?:this|the)(?: \w+)? )?(?:model|llama)|\s*\.?\s*$| ?[.;-] )"
_NOT = r"(?:not|n't|no \w+ found that) (?:\w+ly |yet )?"


def _takes_no(nouns: str) -> tuple[str, ...]:
    """Phrases that refuse the nouns as such. "GIF images" and "images above 5 MB" are only some of them."""
    kind = rf"['`]?(?:input_)?(?:{nouns})(?:[ _](?:inputs?|content|messages?|modality))?['`]?"
    return (
        rf"{_NOT}(?:support|accept|take)s? {kind}{_UNQUALIFIED}",
        rf"(?:^|[.:] ){kind} (?:is|are) (?:{_NOT}(?:supported|enabled)|unsupported){_UNQUALIFIED}",
        rf"unknown variant `(?:input_)?(?:{nouns})(?:_url)?`",
    )


# What a message holds
ITEM = wording(r"\bitem\b")
UNKNOWN_ITEM = wording(r"type of 'item|item\['\w+'\] is|(?:unknown|unsupported) (?:input )?item type")
ODD_ITEM = wording(r"\bitem\b ~ (?:type|content|summary)")
ODD_PART = wording(_PART, r"(?:output|result) ~ text")
UNKNOWN_PART = wording(_ONLY_TEXT_OUTPUT, r"'type' must be one of")
MEDIUM = wording(_IMAGE, r"\b(?:file|document|pdf|audio|video)", _PART)
NONE_OF_A_KIND = {
    MediaKind.IMAGE: wording(
        *_takes_no(r"images?|vision|multi[ -]?modal"),
        r"not an? (?:multi[ -]?modal|vision|VLM)\b|\btext[ -]only model|model is text[ -]only",
        r"image_url is only supported by certain models",
    ),
    MediaKind.AUDIO: wording(*_takes_no(r"audio")),
    MediaKind.VIDEO: wording(*_takes_no(r"videos?")),
    MediaKind.FILE: wording(*_takes_no(r"files?|documents?")),
}
NO_MEDIA = wording(*(f"(?:{says.pattern})" for says in NONE_OF_A_KIND.values()))
TEXT_RESULTS = wording(
    _ONLY_TEXT_OUTPUT,
    rf"{_IMAGE} ~ only (?:allowed|supported) (?:for|in) (?:messages with role\W+user|user messages)",
    rf"{_IMAGE}s?(?: \w+)? (?:is|are) not (?:allowed|supported) in tool (?:message|result|output)",
)
IMAGE_COUNT = wording(
    rf"(?:at most|too (?:many|much)|more than|up to|number of) ~ (?:{_IMAGE}|media)",
    rf"(?:only (?:\w+ )?(?:one|%)|single) {_IMAGE}",
    rf"(?:max|limit)\w* ~ % {_IMAGE}|(?:images|image count) ~ (?:limit|max|exceed)|max\w*[ _]images",
)
IMAGE_SIZE = wording(r"bytes|[KM]i?B\b|pixels|dimension")
BAD_IMAGE = wording(
    rf"{_IMAGE} ~ (?:too (?:large|big|small)|exceeds?|dimension|corrupt|truncated|(?:not |in)valid)",
    rf"\b(?:decod|process|load|identify|read|pars)\w*(?: \w+)? {_IMAGE}",
    r"(?:invalid|corrupt\w*|an unsupported) image\b",
    r"image (?:format|type)|(?:media|mime)[ _]?type|image/\w",
)

# Whose turn it is
ORDER = wording(_ORDER)
SYSTEM = wording(_ORDER, r"(?:system|developer)\W+(?:message|prompt|role)|role\W+system|roles? ~ supported")
NO_SYSTEM = wording(r"(?:system|developer) ~ not (?:supported|enabled|allowed)|not support ~ system")
TWO_ASSISTANTS = wording(_ORDER, r"(?:2|two|more|multiple) assistant|assistant\W+ after ~ assistant")
TWO_USERS = wording(_ORDER, r"(?:2|two|multiple) user|user\W+ after ~ user")
USER_AFTER_RESULT = wording(_ORDER, r"user\W+(?:\w+ ){0,3}(?:after|follow) ~ tool")
NO_USER = wording(_ORDER, r"(?:start|begin)s? with ~ user|first ~ user|no user|after a user")
EMPTY_MESSAGE = wording(_EMPTY, r"content\W* or ~ tool.calls|following item")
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
UNKNOWN_SCHEMA = wording(r"unrecognized schema", r"array schema missing items")
PATTERN = wording(r"regex|(?:schema|invalid|unsupported) ~ pattern")
