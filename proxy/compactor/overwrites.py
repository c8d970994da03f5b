"""Finding the calls by which a cut would damage a file.

An agent's own read-before-write guard is met by a read that the model no longer sees. So a call that replaces
a file is safe only if each line that the history holds of that file is in the prompt, or in the call itself.
"""

import re
from dataclasses import dataclass

from proxy.compactor.cut import Cut
from proxy.compactor.files import Files, View
from proxy.compactor.steps import read_steps
from proxy.history import lines, markers
from proxy.history.authors import Piece, Source
from proxy.history.calls import ToolCall
from proxy.history.files import Verb
from proxy.history.timeline import Timeline
from proxy.history.view import Role

_START_OF_DRAFT = 2000  # characters
_FILES_COMPARED = 12
_WORD = re.compile(r"\w{3,}")
_UNFINISHED_ESCAPE = re.compile(r"\\+\w{0,4}\Z")


@dataclass(frozen=True, slots=True)
class Danger:
    """What is wrong with a call. It is false if the call is safe."""

    paths: frozenset[str] = frozenset()
    """The files that the call replaces, and that the model does not see whole."""
    has_marker: bool = False
    """Whether the call holds a marker that the model has copied from its prompt."""

    def __bool__(self) -> bool:
        return bool(self.paths) or self.has_marker


def danger(timeline: Timeline | None, cut: Cut, tool: str, arguments: str) -> Danger:
    """Check a call that the model has made in answer to this history under this cut.

    The history is read only for a call that replaces a file or holds a marker.
    """
    if timeline is None or not (cut.gone or cut.shortened):
        return Danger()
    call = ToolCall(tool, arguments)
    return Danger(_unseen_files(timeline, cut, call), _has_copied_marker(timeline, call))


def files_of_draft(tool: str, arguments: str, timeline: Timeline | None = None) -> frozenset[str]:
    """Return the files that a call changes, as far as its unfinished arguments show. A cut should spare them.

    A call may give its text before its path. Its file is then taken to be the one that the text is most like.
    """
    start = _UNFINISHED_ESCAPE.sub("", arguments[:_START_OF_DRAFT])
    attempts = (ToolCall(tool, text) for text in (start + '"}', arguments))
    paths = frozenset(one.path for call in attempts for one in call.accesses if one.verb is not Verb.READ)
    if paths or timeline is None:
        return paths
    files, words = Files(read_steps(timeline)), set(_WORD.findall(start.replace("\\n", " ")))
    shared = {
        path: len(words.intersection(_WORD.findall("\n".join(piece.text for piece in files.pieces(path)))))
        for path in list(dict.fromkeys(path for _, path, _ in reversed(files.touched)))[:_FILES_COMPARED]
    }
    likest = sorted(shared, key=lambda path: -shared[path])[:1]
    return frozenset(path for path in likest if 2 * shared[path] > len(words))


def _unseen_files(timeline: Timeline, cut: Cut, call: ToolCall) -> frozenset[str]:
    if not (paths := [access.path for access in call.accesses if access.verb is Verb.WRITE]):
        return frozenset()
    files, written = Files(read_steps(timeline)), _lines_of_call(call)
    return frozenset(path for path in paths if _unseen_lines(files.current(files.find(path)), cut) - written)


def _unseen_lines(views: list[View], cut: Cut) -> set[str]:
    """Return the lines of these views that none of them shows. One read may fill another's gap."""
    pieces = [piece for view in views for piece in view.pieces]
    hidden = [_lines(piece, piece.text) for piece in pieces if cut.hides(piece)]
    shown = (_lines(piece, cut.shown(piece)) for piece in pieces)
    return set[str]().union(*hidden).difference(*shown) if hidden else set()


def _lines(piece: Piece, text: str) -> set[str]:
    if piece.source is Source.CALL and text:
        return _lines_of_call(ToolCall(piece.part.tool, text))
    return lines.contents(text)


def _lines_of_call(call: ToolCall) -> set[str]:
    """Return the lines that a call writes. A line of a patch counts with and without its plus sign."""
    texts = [call.script] if call.script else map(str, call.arguments.values())
    found = {line.strip() for text in texts for line in text.split(lines.separator(text))}
    return (found | {line[1:].strip() for line in found if line.startswith("+")}) - {""}


def _has_copied_marker(timeline: Timeline, call: ToolCall) -> bool:
    """Return whether the call holds a marker, other than one that a file or the user has shown."""
    found = set(markers.MARKER.findall(call.text))
    history = timeline.history
    for index, entry in enumerate(history.entries if found else ()):
        if entry.role is not Role.ASSISTANT:
            found = {mark for mark in found if not any(mark in part.text for part in history.parts(index))}
    return bool(found)
