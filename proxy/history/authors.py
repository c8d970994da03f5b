"""Who wrote each piece of a history. Agents send output, skills and boilerplate in the user's name.

Each author is a guess. A wrong guess changes only how long a piece stays, never its place or its role.
"""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import groupby, islice

from proxy.history import agents
from proxy.history.timeline import Timeline
from proxy.history.view import CALLS, Kind, Part, Role

QUESTION_MARKS = "?\uff1f\u061f"

_ENDS = 600  # characters at either end of a text in which its labels are sought
_TYPED = 1200  # characters; a longer text that comes with a tool's result is seldom typed
_MOST_BLOCKS = 32  # a text with more is a document, and is not taken apart
_MOST_TAGS = 2000
_TAG = re.compile(r"<(/?)([A-Za-z][\w-]{0,40})(?: [^<>\n]{0,300})?>")
_PARAGRAPH = re.compile(r"(?<=\n\n)(?!\n)")
_NUMBER = re.compile(r"\d+")
_HEADING = re.compile(r"^#{1,3} \S", re.MULTILINE)
_QUESTION = re.compile(f'[{QUESTION_MARKS}]"')
_CODE = re.compile(r"[_=(){}\[\]<>/\\|$;]|\w\.[A-Za-z]|\n[ \t]|\d\d")
_COMMAND_ENDING = re.compile(r"(?:```[^`]{0,80}|</[\w-]+>|\}\)?|\w\([^\n]*\))\s*\Z|^Action(?: Input)?:", re.M)


class Source(Enum):
    """Who wrote a piece, or what kind of text it is."""

    WORDS = auto()  # what a person typed
    UNSURE = auto()  # what a person typed, or else output or something that the agent attached
    RULES = auto()  # a skill, or a project's instructions
    NOTICE = auto()  # a later system message, or what an agent adds to a user's message
    BOILERPLATE = auto()  # text that comes again, nearly unchanged, in a later message
    OUTPUT = auto()
    REPLY = auto()
    CALL = auto()
    REASONING = auto()
    MEDIA = auto()
    FIXED = auto()  # a part that can't be edited


_WRITTEN = (Source.WORDS, Source.UNSURE, Source.RULES, Source.NOTICE)
_BY_KIND = {Kind.TEXT: Source.REPLY, Kind.REASONING: Source.REASONING, Kind.MEDIA: Source.MEDIA}


@dataclass(eq=False, slots=True)
class Piece:
    """A part of an entry, or one stretch of a part that has several authors."""

    position: int
    number: int
    """The part's number in its entry."""
    part: Part
    start: int
    """The character of the part at which the piece begins."""
    text: str
    source: Source
    tag: str = ""
    call: "Piece | None" = None
    """The call whose result holds the piece, or that the piece follows."""

    @property
    def place(self) -> tuple[int, int]:
        return self.position, self.number


def is_prose(text: str) -> bool:
    """Return whether a text, in any language, has few of the signs that fill code, logs and listings."""
    middle = max(len(text) // 2, _ENDS)
    sample = _TAG.sub("", text[:_ENDS] + text[middle : middle + _ENDS])
    return len(_CODE.findall(sample)) <= len(sample.encode(errors="replace")) / 30 + 1


def read_pieces(timeline: Timeline, most: int = 0) -> list[list[Piece]]:
    """Return the pieces of each step, or of only the last `most` steps."""
    has_calls = timeline.history.has_tools or timeline.has_calls
    steps: list[list[Piece]] = []
    for step in timeline.steps[-most:]:
        ran_command = bool(steps) and any(piece.source is Source.CALL for piece in steps[-1])
        steps.append(_read_step(timeline, step, has_calls, ran_command))
    _mark_boilerplate([piece for pieces in steps for piece in pieces if piece.source in _WRITTEN])
    for pieces in steps:
        # With no words beside them, unknown tags are most likely wrapped around the user's own.
        if not any(piece.source in (Source.WORDS, Source.OUTPUT) for piece in pieces):
            for piece in pieces:
                piece.source = Source.WORDS if piece.tag and piece.source is Source.UNSURE else piece.source
    return [list(_joined(pieces)) for pieces in steps]


def _read_step(timeline: Timeline, step: range, has_calls: bool, ran_command: bool) -> list[Piece]:
    pieces: list[Piece] = []
    calls: dict[str, Piece] = {}
    call = None
    for position in step:
        role, parts = timeline.entries[position].role, timeline.history.parts(timeline.indices[position])
        said = Source.WORDS
        if role is Role.USER and pieces and not has_calls:
            text = "\n".join(part.text for part in parts if part.kind is Kind.TEXT)
            said = _source_after(pieces[-1], text, ran_command)
            if said is not Source.WORDS and pieces[-1].source is Source.REPLY:
                call, pieces[-1].source = pieces[-1], Source.CALL
        for number, part in enumerate(parts):
            piece = Piece(position, number, part, 0, part.text, said, call=calls.get(part.call_id, call))
            if part.kind in CALLS:
                call = calls[part.call_id] = piece
            piece.source = _source_of(piece, role)
            pieces += _split(piece) if role in (Role.USER, Role.TOOL) else [piece]
    return pieces


def _source_after(before: Piece, text: str, ran_command: bool) -> Source:
    """Guess who wrote a user's message, for an agent that has no native calls and sends output that way."""
    if agents.OUTPUT_LABEL.match(text[:_ENDS]) or agents.OUTPUT_ENDING.search(text[-_ENDS:]):
        return Source.OUTPUT
    if before.source is not Source.REPLY or not (ran_command or _ends_in_command(before.text)):
        return Source.WORDS
    line = text.lstrip()[:_ENDS].partition("\n")[0]
    is_typed = is_prose(line) and (is_prose(text) or " " in line or not line.isascii())
    if not ran_command:
        return Source.WORDS if is_typed else Source.OUTPUT if len(text) > _TYPED else Source.UNSURE
    if not _COMMAND_ENDING.search(before.text[-_ENDS:]):
        return Source.WORDS
    return Source.UNSURE if is_typed and is_prose(text) and len(text) < _TYPED else Source.OUTPUT


def _ends_in_command(text: str) -> bool:
    """Return whether a reply ends in something to run. A fence that names a language only shows code."""
    shows_code = agents.CODE_FENCE.match(text.rsplit("```", 2)[-2]) if text.count("```") > 1 else None
    return bool(_COMMAND_ENDING.search(text[-_ENDS:])) and not shows_code


def _source_of(piece: Piece, role: Role) -> Source:
    kind, text, call = piece.part.kind, piece.text, piece.call
    if piece.part.path is None or kind is Kind.SIGNED:
        return Source.FIXED
    if role is Role.ASSISTANT or kind is Kind.MEDIA:
        return _BY_KIND.get(kind, Source.CALL)
    if role is Role.SYSTEM:
        return Source.NOTICE
    tool = call.part.tool if call else ""
    if call and (kind is Kind.RESULT or piece.source is Source.OUTPUT):
        if agents.QUESTION_TOOL.search(tool) or (len(text) < _TYPED and agents.QUOTES_THE_USER.match(text)):
            return Source.WORDS
        if agents.RULES_TOOL.search(tool) or (len(call.text) < _ENDS and agents.RULES_FILE.search(call.text)):
            return Source.RULES
        is_answer = max(len(text), len(call.text)) < _TYPED and _QUESTION.search(call.text) and is_prose(text)
        return Source.UNSURE if is_answer else Source.OUTPUT
    if kind is Kind.RESULT:
        return Source.OUTPUT
    if agents.RULES_HEADING.match(text[:_ENDS]):
        return Source.RULES
    if not tool or len(text) < _TYPED // 4:
        return piece.source
    if agents.RULES_TOOL.search(tool) or (len(text) > _TYPED and _HEADING.search(text[:_ENDS])):
        return Source.RULES
    return Source.WORDS if len(text) < _TYPED else Source.UNSURE


def _split(whole: Piece) -> Iterator[Piece]:
    """Split a piece into its tagged blocks and the user's paragraphs, so that each has its own fate."""
    is_users = whole.part.kind is Kind.TEXT and whole.source in (Source.WORDS, Source.UNSURE)
    is_report = whole.call and agents.SUB_AGENT_TOOL.search(whole.call.part.tool) and not is_users
    found = () if is_report or whole.source in (Source.FIXED, Source.MEDIA) else _tagged_blocks(whole.text)
    blocks = [block for block in found if is_users or _source_of_tag(block[2])]
    if not (blocks or is_users) and whole.text.strip():
        yield whole
        return
    start, stretches = 0, []
    for opening, closing, tag in [*(blocks if len(blocks) <= _MOST_BLOCKS else ()), (len(whole.text), 0, "")]:
        plain = whole.text[start:opening]
        paragraphs = _PARAGRAPH.split(plain) if is_users and plain.count("\n\n") < _MOST_BLOCKS else [plain]
        stretches += [(text, "") for text in paragraphs] + [(whole.text[opening:closing], tag)]
        start = closing
    start = 0
    for text, tag in [stretch for stretch in stretches if stretch[0]] or [("", "")]:
        source = (_source_of_tag(tag) or Source.UNSURE) if tag else whole.source
        yield replace(
            whole, start=start, text=text, tag=tag, source=source if text.strip() else Source.OUTPUT
        )
        start += len(text)


def _source_of_tag(tag: str) -> Source | None:
    if tag in agents.WORD_TAGS:
        return Source.WORDS
    if agents.RULES_HEADING.match(f"<{tag}"):
        return Source.RULES
    return Source.NOTICE if agents.NOTICE_TAG.fullmatch(tag) else None


def _tagged_blocks(text: str) -> Iterator[tuple[int, int, str]]:
    """Yield the start, end and tag of each outermost element that begins a line, in linear time."""
    tags = list(islice(_TAG.finditer(text), _MOST_TAGS)) if "</" in text else []
    closings: defaultdict[str, deque[int]] = defaultdict(deque)
    for tag in tags:
        if tag[1]:
            closings[tag[2]].append(tag.end())
    end = 0
    for tag in tags:
        if tag[1] or tag.start() < end or (tag.start() > end and text[tag.start() - 1] != "\n"):
            continue
        ends = closings[tag[2]]
        while ends and ends[0] <= tag.end():
            ends.popleft()
        if ends:
            end = ends[0]
            while text[end : end + 1].isspace():
                end += 1
            yield tag.start(), end, tag[2]


def _mark_boilerplate(pieces: list[Piece]) -> None:
    """Mark each piece most of whose lines come again later, apart from any numbers in them."""
    texts = {piece: _NUMBER.sub("0", _TAG.sub("", piece.text)) for piece in pieces}
    lines = {piece: set(map(str.strip, text.split("\n"))) for piece, text in texts.items()}
    copies = Counter(line for own in lines.values() for line in own)
    last = {line: piece.position for piece, own in lines.items() for line in own}

    def is_repeated(piece: Piece) -> bool:
        least = 2 if piece.source in (Source.NOTICE, Source.RULES) else 3
        again = [line for line in lines[piece] if last[line] > piece.position and copies[line] >= least]
        return sum(map(len, again)) > 0.6 * sum(map(len, lines[piece]))

    for _, group in groupby(pieces, key=lambda piece: piece.position):
        message = {piece: is_repeated(piece) for piece in group}
        has_other_words = any(piece.source is Source.WORDS and not again for piece, again in message.items())
        for piece, again in message.items():
            # People repeat themselves too, so their words go only if they came beside something else.
            is_added = piece.call is not None or (has_other_words and len(piece.text) > 80)
            is_added = is_added and not piece.tag and piece.part.kind is Kind.TEXT
            if again and (is_added or piece.source is not Source.WORDS):
                piece.source = Source.BOILERPLATE


def _joined(pieces: list[Piece]) -> Iterator[Piece]:
    """Put paragraphs that have one author together again."""
    for _, group in groupby(pieces, lambda p: (p.position, p.number, p.source, p.tag and p.start + 1)):
        first, *others = group
        first.text += "".join(other.text for other in others)
        yield first
