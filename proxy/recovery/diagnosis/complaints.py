"""Reads the sentences in which an upstream refuses a parameter. It knows nothing of the request.

A sentence has up to three parts, and a field that it names means something else in each:

    logprobs is not supported    with tools + stream    , use ... instead
    the subject                  the circumstances      advice, which is dropped

A value that is out of range or of the wrong type is a mistake that the client should hear about, so a
sentence about one is no complaint.
"""

import re
from dataclasses import dataclass

from proxy.recovery.diagnosis.evidence import wording

_MAX_SENTENCES = 64
_MAX_SENTENCE = 600

_TOGETHER = r"(?:together|simultaneously|at the same time)"
_USED = r"(?:used|set|specified|enabled|provided|combined)"

_REFUSAL = wording(
    r"unsupported|(?:not|n't|no longer) (?:\w+ ){0,2}(?:support|allow|permit|accept|recogni[sz]e)",
    r"(?:unknown|unexpected)(?! error)|unrecogni[sz]ed|deprecated|forbidden|extraneous|disallowed|不支持",
    r"not (?:yet )?(?:enabled|available|implemented|compatible)|incompatible|n't compatible|conflicts with",
    rf"only (?:be )?(?:allowed|supports?|supported|available|valid|defined|{_USED})|\brequires\b",
    rf"(?:cannot|can't|(?:may|must|should) not) be {_USED}|must be (?:unset|omitted)|not exist",
    r"(?:not a valid|no such|additional|extra) (?:field|param|argument|propert)",
    r"invalid (?:param(?:eter)?|field|argument|key)s?:? ['\"`]?[\w.]+['\"`]?\.?$",
)
_OF_ONE_VALUE = wording(
    r"(?:unsupported|unknown|unexpected) (?:\w+ ){0,2}(?:value|variant|enum)",
    r"(?:must|should) be (?:one of|either|(?:set to )?(?:['\"`]|true|false)|% when)|is not one of",
    r"only (?:the default|be set to)|\bonly (?:\S+ ){1,5}(?:is|are) (?:allowed|supported)",
    r"does not match any|restricted to",
)
_OF_A_PAIR = wording(
    r"(?:cannot|can't|not) (?:\w+ ){0,2}both|mutually exclusive|(?:only|at most) one of",
    rf"(?:not|n't) ~ {_TOGETHER}|{_TOGETHER} (?:is|are) not",
)
_OF_THE_ROLE = wording(
    r"(?:unexpected|unknown|invalid|unsupported|incorrect) (?:message )?role\b(?!\W{1,3}(?:user|assis|tool))",
    r"only ~ roles are supported|\brole\W{1,3}(?:input |value )?(?:must be|should be|has invalid)",
    rf"(?<![.:])\bdeveloper\b(?!\.\w) ~ (?:{_REFUSAL.pattern}|is not|does not match)",
    r"(?:invalid|unsupported|unknown|not support) ~ (?<![.:])\bdeveloper\b",
)
_INVALID = wording(r"\binvalid\b|not (?:a )?valid\b")
ANY_COMPLAINT = wording(
    *(cue.pattern for cue in (_REFUSAL, _OF_ONE_VALUE, _OF_A_PAIR, _OF_THE_ROLE, _INVALID))
)

_MISTAKE = wording(
    r"\brange\b|between|(?:less|greater) than|[<>]=|(?:below|above) (?:the )?m|too (?:long|short|many)",
    r"invalid type|missing|required\b(?!['\"`])|(?:expected|be) (?:an? )?(?:valid )?(?:number|integer|bool)",
)
_SENTENCE_END = re.compile(r"\n|(?<=[.!?;])\s+|。")
CHOICES = wording(r"expected one of|\bor one of|\b(?:supported|valid|allowed|accepted) \w+(?: are|:)")
_ADVICE = wording(r"did you mean|(?:please|[,:]) (?:use|try)\b|^(?:use|try|to) ", CHOICES.pattern)
_CIRCUMSTANCES = wording(
    r"\b(?:with|without|when|while|if|unless|requires)\b",
    r"\b(?:for|in) (?=non-?stream|stream|thinking mode)",
)
_NEEDS = wording(r"\b(?:only|without|unless|requires)\b")

# Some upstreams split a field's path, or paraphrase its name. Each row rewrites one such notation plainly.
_PATH = r"([\w.\[\]]{1,200})"
_NOTATIONS = [
    (re.compile(pattern, re.MULTILINE), plain)
    for pattern, plain in (
        (rf"""["']([\w$-]{{1,64}})["'] at '{_PATH}'""", r"'\2.\1'"),
        (r"'([\w.]{1,200}\.\d+)' ?: property '(\w{1,64})'", r"\n'\1.\2'"),
        (rf"'(\w{{1,64}})' was unexpected\) - '{_PATH}'", r"'\2.\1' was unexpected)"),
        (r"([\w.]{1,200}\.\d+): extraneous key \[(\w{1,64})\]", r"extraneous key '\1.\2'"),
        (rf'^(.{{1,200}}) at "{_PATH}"$', r"\2: \1"),
        (r"^(\S{1,200})\n {2,}(?=\S)", r"\1: "),
        (r"\[type=\w+[^]\n]{0,80}\]|https?://\S+", ""),
        (r"(?i)\b(?:function|tool)[ -](?:calling|use)\b", "'tools'"),
        (r"requires \W?\w{1,64}\W? instead of \W?(\w{1,64})\W?", r"does not support '\1'"),
        (r"(?i)\bgreedy (?:sampling|decoding)\b", "'temperature'"),
    )
]
_PYTHON_LOCATION = re.compile(r"'loc': [(\[](.{1,300}?)[)\]], 'msg': ")


@dataclass(frozen=True)
class Complaint:
    """One sentence that finds fault with a parameter."""

    subject: str
    circumstances: str
    refuses: bool
    """Whether it refuses its subject, and does not merely call it invalid."""
    of_one_value: bool
    """Whether only the value that was sent is refused."""
    of_a_pair: bool
    """Whether two fields are refused only together."""
    of_the_role: bool
    """Whether a message's role is refused."""
    needs: bool
    """Whether the subject needs the circumstances. Otherwise it clashes with them."""

    @property
    def text(self) -> str:
        return self.subject + self.circumstances


def read_complaints(text: str) -> list[Complaint]:
    text = _PYTHON_LOCATION.sub(lambda loc: "\n" + ".".join(re.findall(r"[\w-]+", loc[1])) + ": ", text)
    for notation, plain in _NOTATIONS:
        text = notation.sub(plain, text)
    sentences = [_ADVICE.split(sentence[:_MAX_SENTENCE])[0] for sentence in _SENTENCE_END.split(text)]
    sentences = [each for each in sentences if ANY_COMPLAINT.search(each) and not _MISTAKE.search(each)]
    return [_read(sentence) for sentence in sentences[:_MAX_SENTENCES]]


def _read(sentence: str) -> Complaint:
    turn = _CIRCUMSTANCES.search(sentence)
    cut = turn.start() if turn else len(sentence)
    return Complaint(
        subject=sentence[:cut],
        circumstances=sentence[cut:],
        refuses=any(cue.search(sentence) for cue in (_REFUSAL, _OF_ONE_VALUE, _OF_A_PAIR)),
        of_one_value=bool(_OF_ONE_VALUE.search(sentence)),
        of_a_pair=bool(_OF_A_PAIR.search(sentence)),
        of_the_role=bool(_OF_THE_ROLE.search(sentence)),
        needs=bool(_NEEDS.search(sentence)),
    )
