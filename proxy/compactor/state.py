"""Finding what an agent works from. Each function lists what it finds, the most needed first."""

import math
import re
from collections.abc import Sequence
from itertools import islice
from typing import Any

from proxy.compactor.steps import Step
from proxy.history import agents
from proxy.history.authors import Piece, Source, is_prose
from proxy.history.calls import FILE_NAME
from proxy.history.view import Kind

_SHORTEST_REQUEST = 40  # bytes; "continue" is shorter in any language
_REQUESTS_IN_A_TASK = 4
_OPENING_STEPS = 8
_RECENT_STEPS = 200
_PARALLEL_CALLS = 32
_FADE, _FADE_OF_FILES = 0.85, 0.97  # the worth that is left after each step
_CHECKBOX = re.compile(r"\[[ xX-]\] ")
_NOT_IN_A_PLAN = re.compile(r"path|file|question|command|cmd", re.I)
_CLOSED = re.compile(r"complete|done|delete|cancel")
_FAILURE = re.compile(r"(?<!\b0 )(?<!\bno )(?:error|fail|traceback|exception|panic)|exit\D{1,12}[1-9]", re.I)
_SHELL_NOISE = re.compile(r"^cd \S+ && | 2>&1| \|.*")


def requests(steps: Sequence[Step]) -> list[Step]:
    """The user's latest words and, behind a "continue" or an answer, the request that they refer to.

    Words inside a result may be mere output, so no number of them displaces a message of the user's.
    """
    typed: list[Step] = []
    relayed: list[Step] = []
    for step in reversed(steps):
        words = step.of(Source.WORDS)
        if own := [piece.text.strip() for piece in words if piece.call is None]:
            typed.append(step)
        elif words or (not typed and not relayed and step.of(Source.UNSURE)):
            relayed.append(step)
        if (
            len("".join(own).encode(errors="replace")) >= _SHORTEST_REQUEST
            or len(typed) == _REQUESTS_IN_A_TASK
        ):
            break
    return typed + relayed[:_REQUESTS_IN_A_TASK]


def opening(steps: Sequence[Step]) -> list[Step]:
    """The first task and the reply that closed it. An agent may put examples first, and acknowledge them."""
    entries = steps[0].thread.entries
    after_examples = [
        step for step in steps[:_OPENING_STEPS] if entries[step.positions[0]].is_acknowledgement
    ]
    return [steps[0], *after_examples, *islice((step for step in steps[1:] if step.of(Source.WORDS)), 1)]


def answered(steps: Sequence[Step]) -> list[Piece]:
    """What the assistant said or asked just before the user's words in each step."""
    found: list[Piece] = []
    for step in steps:
        answers = (
            one for one in step.of(Source.WORDS, Source.UNSURE) if one.tag or one.part.kind is Kind.RESULT
        )
        found += step.of(Source.REPLY) + [answer.call for answer in answers if answer.call]
    return found


def plans(steps: Sequence[Step]) -> list[Piece]:
    """The latest call of each tool that restates a list, and the calls for single items not yet all done."""
    restated: dict[str, list[Piece]] = {}
    added: dict[str, list[Piece]] = {}
    changed: dict[str, list[Piece]] = {}
    closed: set[str] = set()
    for step in steps:
        for piece in step.of(Source.CALL, Source.REPLY):
            tool, with_result = piece.part.tool, [piece, *step.results.get(piece, ())]
            given, is_named = step.calls[piece].arguments if tool else {}, agents.PLAN_TOOL.search(tool)
            if given.get("merge") is True and tool in restated:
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
            elif is_named:  # it reads the list, or the plan is in its result
                restated[tool + piece.text] = with_result
    found = [piece for calls in (restated, changed, added) for pieces in calls.values() for piece in pieces]
    return sorted(found, key=lambda piece: -piece.position)


def _restates(piece: Piece, given: dict[str, Any]) -> bool:
    """Whether it writes out a whole plan. An unknown tool must list lines of words, and name no file."""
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


def reports(steps: Sequence[Step]) -> list[Piece]:
    """Results that can't be had again by reading a file or running a command. Each text counts once."""
    found: dict[str, Piece] = {}
    for step in reversed(steps):
        for made, call in reversed(step.calls.items()):
            tool = call.tool
            outputs = [piece for piece in step.results.get(made, ()) if piece.source is Source.OUTPUT]
            if agents.SUB_AGENT_TOOL.search(tool):
                found |= {piece.text: piece for piece in outputs if piece.text not in found}
            elif outputs and not (tool and call.script) and not agents.PLAN_TOOL.search(tool):
                # A call that holds a prompt may name a file, yet its result is not that file's text.
                is_prompt = tool and "\\n" not in call.text and len(call.text) > 200 and is_prose(call.text)
                prose = [
                    piece for piece in outputs if (is_prompt or not call.accesses) and is_prose(piece.text)
                ]
                found |= {piece.text: piece for piece in prose if piece.text not in found}
    return list(found.values())


def failed_commands(steps: Sequence[Step]) -> list[Piece]:
    """The latest result of each command that seems to have failed lately, even if it has since passed."""
    latest: dict[str, Piece] = {}
    failed: dict[str, None] = {}
    asked = 0
    for step in reversed(steps[-_RECENT_STEPS:]):
        if (asked := asked + bool(step.of(Source.WORDS))) > _REQUESTS_IN_A_TASK:
            break
        for made, call in reversed(step.calls.items()):
            if not call.script:
                continue
            command = _SHELL_NOISE.sub("", call.target)
            for piece in (one for one in reversed(step.results.get(made, ())) if one.source is Source.OUTPUT):
                latest.setdefault(command, piece)
                if piece.part.failed or _FAILURE.search(f"{piece.text[:100]} {piece.text[-600:]}"):
                    failed[command] = None
    return [latest[command] for command in failed]


def working_set(steps: Sequence[Step]) -> list[list[Piece]]:
    """Recent calls with their results, and replies, those that are worth most for their weight first.

    They lose worth quickly, unless they show a file that is being edited or that the task names: the next
    edit must quote that text exactly.
    """
    recent = steps[: -_RECENT_STEPS - 1 : -1]
    task = [piece.text[:20_000] for step in requests(steps) for piece in step.of(Source.WORDS)]
    edited = dict.fromkeys(FILE_NAME.findall(" ".join(task)), 3)  # how many steps ago
    for age, step in reversed(list(enumerate(recent))):
        edits = [call for call in step.calls.values() if "\\n" in call.text or "\n" in call.text]
        edited |= {
            name: min(age, edited.get(name, age))
            for call in edits
            for name in FILE_NAME.findall(" ".join(one.path for one in call.accesses))
        }
    ranked: list[tuple[float, list[Piece]]] = []
    seen: set[str] = set()
    for age, step in enumerate(recent):
        own = step.of(Source.REPLY, Source.REASONING, Source.CALL)
        for made in (*step.of(Source.CALL)[:_PARALLEL_CALLS],) or (None,):
            worth, pieces = _FADE**age, own + step.results.get(made, [])
            if made:
                call = step.calls[made]
                if call.tool + call.text in seen or agents.PLAN_TOOL.search(call.tool):
                    continue  # what it shows is out of date
                seen.add(call.tool + call.text)
                ages = [
                    age + edited.get(name, age + 50)
                    for name in FILE_NAME.findall(" ".join(one.path for one in call.accesses))
                ]
                worth += (0.3 if call.script else 3) * _FADE_OF_FILES ** min(ages, default=math.inf)
            ranked.append((worth / (sum(step.weights[piece] for piece in pieces) + 200) ** 0.3, pieces))
    return [pieces for _, pieces in sorted(ranked, key=lambda each: -each[0])]
