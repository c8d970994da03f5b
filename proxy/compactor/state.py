"""Finding what an agent works from. Each function lists what it finds, the most needed first."""

import posixpath
import re
from collections.abc import Sequence
from itertools import islice, pairwise
from typing import Any

from proxy.compactor import clip
from proxy.compactor.files import Files, View
from proxy.compactor.steps import Step
from proxy.history import agents
from proxy.history.authors import Piece, Source, is_prose
from proxy.history.calls import FILE_NAME
from proxy.history.files import Verb
from proxy.history.view import Kind

_SHORTEST_REQUEST = 40  # bytes; "continue" is shorter in any language
_REQUESTS_IN_A_TASK = 4
_OPENING_STEPS = 8
_RECENT_STEPS = 200
_EDITED_LATELY = 20  # steps
_MOST_REPORTS = 9
_SHORTEST_SUMMARY = 400  # characters
_HEADING = re.compile(r"^(?:#{1,4} \S|\d+\. [A-Z][^\n]{0,60}:$|\*\*[^\n]{1,60}\*\*:?$)", re.MULTILINE)
_MODE = re.compile(r"\bmode\b", re.IGNORECASE)
_CHECKBOX = re.compile(r"\[[ xX-]\] ")
_NOT_IN_A_PLAN = re.compile(r"path|file|question|command|cmd", re.I)
_CLOSED = re.compile(r"complete|done|delete|cancel")
_FAILURE = re.compile(r"(?<!\b0 )(?<!\bno )(?:error|fail|traceback|exception|panic)|exit\D{1,12}[1-9]", re.I)
_SHELL_NOISE = re.compile(r"^cd \S+ && | 2>&1| \|.*")


def requests(steps: Sequence[Step]) -> list[Step]:
    """Return the steps with the user's latest words and, behind a "continue" or an answer, their request.

    Words inside a result may be mere output, so they never displace a message that the user typed.
    """
    typed: list[Step] = []
    relayed: list[Step] = []
    for step in reversed(steps):
        words = step.of(Source.WORDS)
        if own := [piece.text.strip() for piece in words if piece.call is None]:
            typed.append(step)
        elif words or (not typed and not relayed and step.of(Source.UNSURE)):
            relayed.append(step)
        is_request = len("".join(own).encode(errors="replace")) >= _SHORTEST_REQUEST
        if is_request or len(typed) == _REQUESTS_IN_A_TASK:
            break
    return typed + relayed[:_REQUESTS_IN_A_TASK]


def opening(steps: Sequence[Step]) -> list[Step]:
    """Return the steps of the first task, which may follow examples, and the user's next words."""
    entries = steps[0].timeline.entries
    after_examples = [
        step for step in steps[:_OPENING_STEPS] if entries[step.positions[0]].is_acknowledgement
    ]
    return [steps[0], *after_examples, *islice((step for step in steps[1:] if step.of(Source.WORDS)), 1)]


def answered(steps: Sequence[Step]) -> list[Piece]:
    """Return what the assistant said or asked just before the user's words in each step."""
    found: list[Piece] = []
    for step in steps:
        answers = (
            one for one in step.of(Source.WORDS, Source.UNSURE) if one.tag or one.part.kind is Kind.RESULT
        )
        found += step.of(Source.REPLY) + [answer.call for answer in answers if answer.call]
    return found


def plans(steps: Sequence[Step]) -> list[Piece]:
    """Return each tool's latest whole plan, and the calls for single items while any item is open."""
    restated: dict[str, list[Piece]] = {}
    added: dict[str, list[Piece]] = {}
    changed: dict[str, list[Piece]] = {}
    closed: set[str] = set()
    for step in steps:
        for piece in step.of(Source.CALL, Source.REPLY):
            tool, with_result = piece.part.tool, [piece, *step.results.get(piece, ())]
            given, is_named = step.calls[piece].arguments if tool else {}, agents.PLAN_TOOL.search(tool)
            if tool and any(map(agents.PLAN_TOOL.search, step.calls[piece].inner_tools)):
                restated[tool] = [piece]
            elif given.get("merge") is True and tool in restated:
                restated[tool].append(piece)
            elif _restates(piece, given):
                restated[tool] = [piece]
            elif is_named and (ids := [str(given[key]) for key in given if key.lower().endswith("id")]):
                changed[ids[0]] = with_result
                closed.update(ids[:1] if any(_CLOSED.search(each.text) for each in with_result) else ())
                if len(closed) >= len(added) > 0:
                    added, changed, closed = {}, {}, set()
            elif is_named and any(map(_has_words, given.values())):
                added[piece.text] = with_result
            elif is_named:  # the call reads the list, so the plan is in its result
                restated[tool + piece.text] = with_result
    found = [piece for calls in (restated, changed, added) for pieces in calls.values() for piece in pieces]
    return sorted(found, key=lambda piece: -piece.position)


def _restates(piece: Piece, given: dict[str, Any]) -> bool:
    """Return whether a call writes out a whole plan. An unknown tool must list phrases and name no file."""
    lists = [value for value in given.values() if isinstance(value, list)]
    if not piece.part.tool:  # an agent with no native calls writes its list in its reply
        return len(_CHECKBOX.findall(piece.text)) > 1
    if agents.PLAN_TOOL.search(piece.part.tool):
        is_long = lists or any(len(str(value)) > 400 for value in given.values())
        return bool((is_long and len(given) < 3) or _CHECKBOX.search(piece.text))
    if "\\n" in piece.text or any(_NOT_IN_A_PLAN.search(key) for key in given):
        return False
    return any(len(items) > 1 and all(map(_has_words, items)) for items in lists)


def _has_words(value: Any) -> bool:
    texts = map(str, value.values() if isinstance(value, dict) else [value])
    return any(" " in text or not text.isascii() for text in texts)


def summary(steps: Sequence[Step]) -> list[Piece]:
    """Return the latest summary by which the agent has replaced its earlier history.

    A summary either says that it is one, or is a text with headings that the assistant gives before any work.
    """
    found = []
    is_opening = True
    for number, step in enumerate(steps):
        is_opening = is_opening and number < _OPENING_STEPS and not step.calls
        for piece in step.of(Source.WORDS, Source.UNSURE, Source.NOTICE, Source.REPLY):
            if len(piece.text) > _SHORTEST_SUMMARY and piece.call is None:
                is_first_reply = is_opening and piece.source is Source.REPLY and step.timeline.has_calls
                has_headings = is_first_reply and len(_HEADING.findall(piece.text)) > 2
                may_say_so = is_opening or piece.source is not Source.REPLY
                if has_headings or (may_say_so and agents.SUMMARY_HEADING.search(piece.text, 0, 300)):
                    found = [each for each in step.pieces if each.place == piece.place]
    return found


def modes(steps: Sequence[Step]) -> list[Piece]:
    """Return the notices that may turn a mode such as plan mode on or off, as any system message may."""
    notices = (piece for step in reversed(steps) for piece in reversed(step.of(Source.NOTICE)))
    return [piece for piece in notices if _sets_a_mode(piece)]


def _sets_a_mode(notice: Piece) -> bool:
    is_listing = agents.SKILL_LISTING.search(notice.text, 0, 200)
    return not is_listing and (not notice.tag or bool(_MODE.search(notice.text, 0, 200)))


def rules(steps: Sequence[Step]) -> list[Piece]:
    """Return the loaded skills and the project's instructions, and after them any mere list of skills."""
    found = [piece for step in reversed(steps) for piece in reversed(step.of(Source.RULES))]
    found += (piece for piece in steps[0].of(Source.NOTICE) if not _sets_a_mode(piece))
    return sorted(found, key=lambda piece: bool(agents.SKILL_LISTING.search(piece.text, 0, 200)))


def notes(steps: Sequence[Step], requests: Sequence[Step]) -> list[Piece]:
    """Return what the assistant said after each read of the present task, which may outlast the file."""
    start = min((step.positions.start for step in requests), default=0)
    found: list[Piece] = []
    for before, step in reversed(list(pairwise(steps[-_RECENT_STEPS:]))):
        has_read = any(one.verb is Verb.READ for call in before.calls.values() for one in call.accesses)
        if has_read and step.positions.start > start:
            found += (piece for piece in step.of(Source.REPLY) if not _only_announces(piece.text))
    return found


def _only_announces(reply: str) -> bool:
    is_one_sentence = len(reply.removeprefix(clip.opening(reply)).split()) < 3
    return is_one_sentence and (reply.rstrip().endswith(":") or bool(agents.ANNOUNCEMENT.match(reply)))


def named(paths: Sequence[str], requests: Sequence[Step]) -> list[str]:
    """Return those of these files that the user's request names."""
    words = " ".join(piece.text[:20_000] for step in requests for piece in step.of(Source.WORDS))
    names = set(FILE_NAME.findall(words))
    return [path for path in paths if posixpath.basename(path) in names]


def reports(steps: Sequence[Step]) -> list[Piece]:
    """Return the results that no read or command gives again, such as a sub-agent's report.

    The search ends at the assistant's last long answer, which has summed up the reports before it.
    """
    found: dict[str, Piece] = {}
    for step in reversed(steps):
        for made, call in reversed(step.calls.items()):
            tool = call.tool
            outputs = [piece for piece in step.results.get(made, ()) if piece.source is Source.OUTPUT]
            if not agents.SUB_AGENT_TOOL.search(tool):
                is_other = not (
                    call.script or call.accesses or call.only_looks or agents.PLAN_TOOL.search(tool)
                )
                outputs = [piece for piece in outputs if is_other and is_prose(piece.text)]
            found |= {piece.text: piece for piece in outputs if piece.text not in found}
        is_answer = not step.calls and any(len(p.text) > _SHORTEST_SUMMARY for p in step.of(Source.REPLY))
        if is_answer or len(found) >= _MOST_REPORTS:
            break
    return list(found.values())


def failed_commands(steps: Sequence[Step]) -> list[Piece]:
    """Return the latest result of each command that failed lately, even if it has passed since."""
    latest: dict[str, Piece] = {}
    failed: dict[str, None] = {}
    asked = 0
    for step in reversed(steps[-_RECENT_STEPS:]):
        if (asked := asked + bool(step.of(Source.WORDS))) > _REQUESTS_IN_A_TASK:
            break
        for made, call in reversed(step.calls.items()):
            if not call.script or call.only_looks:
                continue
            command = _SHELL_NOISE.sub("", call.script[:300])
            for piece in (one for one in reversed(step.results.get(made, ())) if one.source is Source.OUTPUT):
                latest.setdefault(command, piece)
                if piece.part.failed or _FAILURE.search(f"{piece.text[:100]} {piece.text[-600:]}"):
                    failed[command] = None
    return [latest[command] for command in failed]


def being_edited(steps: Sequence[Step], files: Files) -> list[View]:
    """Return the current views of the files that were changed lately."""
    start = steps[-_EDITED_LATELY:][0].positions.start
    paths = dict.fromkeys(
        path
        for step, path, access in files.touched
        if step.positions.start >= start and access.verb is not Verb.READ
    )
    return sorted((view for path in paths for view in files.current(path)), key=lambda view: -view.position)
