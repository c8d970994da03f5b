"""What a history has shown of each file, and which of those texts still hold."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from proxy.compactor.steps import Step
from proxy.history import agents, lines
from proxy.history.authors import Piece, Source
from proxy.history.calls import ToolCall
from proxy.history.files import Access, Verb, is_same, normal
from proxy.history.view import Kind

_SHOWN = (Source.OUTPUT, Source.RULES, Source.UNSURE)
_LONGEST_NOTICE = 700  # characters that a tool takes to say "unchanged" or "no such file"
_REFUSAL = re.compile(
    r"""(?!\d|"{3}|[#/])(?:\w+:\s*)?\W*(?:\w*_)?(?:error|failed|cannot)\b"""  # not a comment in a file
    r"|(?:(?:.*\n){1,6}(?:cat|sed|nl|head|tail): )?.{0,300}no such file",  # perhaps after the agent's header
    re.IGNORECASE,
)
# Words in the result of a script that show that its `mv` or `rm` may not have happened.
_NOT_MOVED = re.compile(r"\b(?:rm|mv|cd|mkdir|fatal|error): |reject|denied|prevents|abort", re.IGNORECASE)


@dataclass(eq=False, slots=True)
class View:
    """One read, write or edit of a file by a call, or one attachment of the file to a message."""

    access: Access
    step: Step
    pieces: list[Piece]
    """The pieces that hold the file's text: a read's result, or the call that writes or edits."""

    @property
    def position(self) -> int:
        return self.pieces[0].position

    @property
    def text(self) -> str:
        return "\n".join(piece.text for piece in self.pieces)

    @property
    def is_whole_file(self) -> bool:
        return self.access.verb is not Verb.EDIT and not self.access.span


class Files:
    """An index of the files in a history."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self._folder = _working_folder(steps)
        self.views: defaultdict[str, list[View]] = defaultdict(list)
        """The views of each file in their order, by its path."""
        self.touched: list[tuple[Step, str, Access]] = []
        """Each access in order, with the path under which its file is known here."""
        self.stubs: dict[Piece, list[Piece]] = {}
        """Each result that only points at earlier text, as "unchanged, see above" does, with that text."""
        self.reads: dict[Piece, Access | None] = {}
        """Each result that shows files, with the read that gave it if it shows only one file."""
        self.results: dict[tuple[str, str], list[Piece]] = {}
        """The latest result of each call that has nothing to do with files, by its tool and its text."""
        self._paths: defaultdict[str, list[str]] = defaultdict(list)
        for step in steps:
            for call in step.calls:
                self._follow_moves(step, call)
                self._read_call(step, call)
            for view in _attachments(step):
                self._touch(step, view.access).append(view)

    def find(self, path: str) -> str:
        """Return the spelling of this path under which its file is known."""
        if path in self.views:
            return path
        known = self._paths[posixpath.basename(path)]
        full = normal(path, self._folder)
        return next((one for one in reversed(known) if is_same(normal(one, self._folder), full)), path)

    def current(self, path: str) -> list[View]:
        """Return the views that give the file as it is now: the last whole view, and those after it."""
        found: list[View] = []
        spans = set()
        for view in reversed(self.views.get(path, ())):
            if view.access.span not in spans:
                found.append(view)
            if view.is_whole_file:
                break
            spans |= {view.access.span} - {""}
        return found[::-1]

    def pieces(self, path: str, since: int = 0) -> list[Piece]:
        """Return the text of the file's current views, from this position on."""
        return [piece for view in self.current(path) if view.position >= since for piece in view.pieces]

    @cached_property
    def outdated(self) -> dict[Piece, list[Piece]]:
        """Each text that a later read or a rewrite has replaced, with the newer text if that differs."""
        found: dict[Piece, list[Piece]] = {}
        still_shown: set[Piece] = set()
        for path, views in self.views.items():
            current = self.current(path)
            texts = {view.text for view in current} if len(current) < len(views) else set()
            for view in views:
                if view in current:
                    still_shown.update(view.pieces)
                else:
                    found |= dict.fromkeys(view.pieces, [] if view.text in texts else current[0].pieces)
        return {piece: newer for piece, newer in found.items() if piece not in still_shown}

    def _touch(self, step: Step, access: Access) -> list[View]:
        path = self.find(access.path)
        if path not in self.views:
            self._paths[posixpath.basename(path)].append(path)
        self.touched.append((step, path, access))
        return self.views[path]

    def _follow_moves(self, step: Step, piece: Piece) -> None:
        """Let a file's text go with the file, so that its old path is free and its new one is guarded."""
        moves, result = step.calls[piece].moves, step.results.get(piece, ())
        if not moves or any(one.part.failed or _NOT_MOVED.search(one.text) for one in result):
            return
        for old, new in moves:
            if views := self.views.get(self.find(old)):
                self.views[self.find(old)] = []
                if new:
                    self._touch(step, Access(Verb.EDIT, new))[:] = views

    def _read_call(self, step: Step, piece: Piece) -> None:
        call = step.calls[piece]
        result = [one for one in step.results.get(piece, ()) if one.source in _SHOWN and one.text.strip()]
        text = "".join(one.text for one in result)
        is_denied = is_denial(step.results.get(piece, ()))
        is_refused = is_denied or is_refusal(result) or is_refused_change(call, result)
        for access in call.accesses:
            views = self._touch(step, access)
            if access.verb is not Verb.READ:
                if not (is_denied if call.script else is_refused):  # a script may fail after it has written
                    views.append(View(access, step, [piece]))
            elif pointed_at := self._pointed_at(access, text):
                notices = (one for one in step.of(Source.NOTICE) if one.call is piece)
                self.stubs |= dict.fromkeys(result or notices, pointed_at)
            elif len(text) > _LONGEST_NOTICE or (len(lines.contents(text)) > 1 and not is_refused):
                views.append(View(access, step, result))
                is_alone = len(call.accesses) == 1 and len(call.commands) < 3
                self.reads |= dict.fromkeys(result, access if is_alone else None)
        if not (call.accesses or call.script or agents.PLAN_TOOL.search(call.name)) and result:
            earlier = self.results.get((call.name, call.text), [])
            if _is_stub(text, earlier) and 2 * len(text) < sum(len(one.text) for one in earlier):
                self.stubs |= dict.fromkeys(result, earlier)
            else:
                self.results[call.name, call.text] = result

    def _pointed_at(self, access: Access, text: str) -> list[Piece]:
        """Return the earlier text that this result of a read stands for, or nothing if it is no stub."""
        views = self.current(self.find(access.path)) if len(text) <= _LONGEST_NOTICE else []
        alike = [view for view in views if not access.span or view.access.span == access.span]
        pieces = [piece for view in alike for piece in view.pieces]
        return pieces if _is_stub(text, pieces) else []


def is_refusal(result: Sequence[Piece]) -> bool:
    """Return whether a tool says that it could not do what it was asked."""
    return any(piece.part.failed or _REFUSAL.match(piece.text[:_LONGEST_NOTICE]) for piece in result[:1])


def is_denial(result: Sequence[Piece]) -> bool:
    """Return whether the user has not let a call run. Such a result counts as their words, not as output."""
    return any(agents.DENIED_CALL.match(piece.text) for piece in result[:1])


def is_refused_change(call: ToolCall, result: Sequence[Piece]) -> bool:
    """Return whether a tool that writes or edits says, in its own words, that it has changed nothing."""
    return not call.only_looks and any(agents.REFUSED_CHANGE.match(piece.text) for piece in result[:1])


def _is_stub(text: str, earlier: list[Piece]) -> bool:
    """Return whether a result only points at earlier text: it is a few short lines that are not from it."""
    if len(text) > _LONGEST_NOTICE or len(text) >= sum(len(piece.text) for piece in earlier):
        return False
    own = lines.contents(text)
    shared = [line for line in own if any(line in piece.text for piece in earlier)]
    return len(own) < 8 and 2 * sum(map(len, shared)) <= sum(map(len, own)) and not lines.number(text)


def _working_folder(steps: Sequence[Step]) -> str:
    """Return the folder that the system prompt names, unless a `cd` may have left it."""
    if not steps:
        return ""
    history = steps[0].timeline.history
    parts = (part.text for index in range(history.start) for part in history.parts(index))
    prompt = "\n".join([*history.system_texts, *parts])
    if not (found := agents.WORKING_FOLDER.search(prompt)):
        return ""
    folder = normal(found[1])
    commands = (one for step in steps for call in step.calls.values() for one in call.commands)
    targets = ("".join(one.operands) or "~" for one in commands if one.program in ("cd", "pushd"))
    return folder if all(normal(target, folder) == folder for target in targets) else ""


def _attachments(step: Step) -> Iterator[View]:
    """Yield the files that are attached to a step's messages. A file's text is in or after its label."""
    view = None
    for piece in step.pieces:
        if piece.part.kind is not Kind.TEXT or piece.source in (Source.REPLY, Source.CALL):
            continue
        if label := agents.ATTACHED_FILE.search(piece.text, 0, _LONGEST_NOTICE):
            yield (view := View(Access(Verb.READ, normal(label[1])), step, [piece]))
        elif view and piece.position == view.position and len(view.text) < _LONGEST_NOTICE < len(piece.text):
            view.pieces.append(piece)
