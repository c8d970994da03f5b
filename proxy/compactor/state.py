"""Finding what an agent works from. Each function lists what it finds, the most needed first."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from proxy.compactor.steps import FILE_NAME, Step, arguments, files, is_command, target
from proxy.history import agents
from proxy.history.authors import Piece, Source, is_prose
from proxy.history.view import Kind

_SUBSTANCE = 40  # bytes; "continue" has none in any language
_REQUESTS_IN_A_TASK = 4
_OPENING_STEPS = 8
_RECENT_STEPS = 200
_FADE, _FADE_OF_FILES = 0.85, 0.97  # the worth that is left after each step
_CHECKBOX = re.compile(r"\[[ xX-]\] ")
_CLOSED = re.compile(r"complete|done|delete|cancel")
_FAILURE = re.compile(r"(?<!\b0 )(?<!\bno )(?:error|fail|traceback|exception|panic)|exit\D{1,12}[1-9]", re.I)
_SHELL_NOISE = re.compile(r"^cd \S+ && | 2>&1| \|.*")


def requests(steps: Sequence[Step]) -> list[Step]:
    """The user's latest words and, behind a "continue" or an answer, the request that had substance."""
    found: list[Step] = []
    for step in reversed(steps):
        words = step.of(Source.WORDS)
        if words or (not found and step.of(Source.UNSURE)):
            found.append(step)
        typed = "".join(piece.text.strip() for piece in words if piece.call is None)
        if len(typed.encode(errors="replace")) >= _SUBSTANCE or len(found) == _REQUESTS_IN_A_TASK:
            break
    return found


def opening(steps: Sequence[Step]) -> list[Step]:
    """The user's first words. An agent may put examples before them, and acknowledge those by itself."""
    first = steps[:_OPENING_STEPS]
    return [steps[0], *(step for step in first if step.thread.entries[step.positions[0]].is_acknowledgement)]


def answered(step: Step) -> list[Piece]:
    """What the assistant said or asked just before the user's words in this step."""
    words = step.of(Source.WORDS, Source.UNSURE)
    asked = [one.call for one in words if one.call and (one.tag or one.part.kind is Kind.RESULT)]
    return step.of(Source.REPLY) + asked


def plans(steps: Sequence[Step]) -> list[Piece]:
    """The latest call of each tool that restates a list, and the calls for single items not yet all done."""
    restated: dict[str, list[Piece]] = {}
    added: dict[str, list[Piece]] = {}
    changed: dict[str, list[Piece]] = {}
    for step in steps:
        for piece in step.of(Source.CALL, Source.REPLY):
            tool = piece.part.tool
            given, is_named = arguments(piece) if tool else {}, agents.PLAN_TOOL.search(tool)
            with_result = [piece, *(result for result in step.of(Source.OUTPUT) if result.call is piece)]
            if given.get("merge") is True and tool in restated:
                restated[tool].insert(0, piece)
            elif _restates(piece, given, bool(is_named)):
                restated[tool] = [piece]
            elif is_named and (ids := [str(given[key]) for key in given if key.lower().endswith("id")]):
                changed[ids[0]] = with_result
                closed = [one for one in changed.values() if _CLOSED.search("".join(p.text for p in one))]
                added, changed = ({}, {}) if len(closed) >= len(added) > 0 else (added, changed)
            elif is_named and any(" " in str(value) or not str(value).isascii() for value in given.values()):
                added[piece.text] = with_result
            elif is_named:  # it reads the list, or the plan is in its result
                restated[tool + piece.text] = with_result
    found = [piece for calls in (restated, changed, added) for pieces in calls.values() for piece in pieces]
    return sorted(found, key=lambda piece: -piece.position)


def _restates(piece: Piece, given: dict[str, Any], is_named: bool) -> bool:
    def is_item(item: Any) -> bool:
        """It has a line of text and a one-word status, under whatever names."""
        texts = [str(value) for value in item.values()] if isinstance(item, dict) else []
        is_word = {text.isidentifier() and text.isascii() for text in texts if not text.isdigit()}
        return is_word == {True, False} and not any("\n" in text or "/" in text[:1] for text in texts)

    if not piece.part.tool:  # an agent with no native calls writes its list in its reply
        return len(_CHECKBOX.findall(piece.text)) > 1
    lists = [value for value in given.values() if isinstance(value, list)]
    if is_named and len(given) < 3 and (lists or any(len(str(value)) > 400 for value in given.values())):
        return True
    is_list = any(len(items) > 1 and all(map(is_item, items)) for items in lists)
    return (is_list or (is_named and bool(_CHECKBOX.search(piece.text)))) and "question" not in piece.text[
        :20
    ]


def reports(steps: Sequence[Step]) -> Iterator[Piece]:
    """Results that can't be had again by reading a file or running a command."""
    for step in reversed(steps):
        for piece in reversed(step.of(Source.OUTPUT)):
            if (call := piece.call) and call.part.tool and len(piece.text) > 2 * _SUBSTANCE:
                is_prompt = (
                    len(value) > 200 and is_prose(value) for value in map(str, arguments(call).values())
                )
                is_own = not is_command(call) and (
                    not files(call) or (len(piece.text) > 400 and any(is_prompt))
                )
                if agents.SUB_AGENT_TOOL.search(call.part.tool) or (
                    is_own and is_prose(piece.text) and not agents.PLAN_TOOL.search(call.part.tool)
                ):
                    yield piece


def failed_commands(steps: Sequence[Step]) -> list[Piece]:
    """The latest result of each command that has lately looked as if it failed, be it a success now."""
    latest: dict[str, Piece] = {}
    failed: dict[str, None] = {}
    asked = 0
    for step in reversed(steps[-_RECENT_STEPS:]):
        if (asked := asked + bool(step.of(Source.WORDS))) > _REQUESTS_IN_A_TASK:
            break
        for piece in reversed(step.of(Source.OUTPUT)):
            if piece.call and is_command(piece.call):
                command = _SHELL_NOISE.sub("", target(piece.call))
                latest.setdefault(command, piece)
                if piece.part.failed or _FAILURE.search(f"{piece.text[:100]} {piece.text[-600:]}"):
                    failed[command] = None
    return [latest[command] for command in failed]


def working_set(steps: Sequence[Step]) -> list[tuple[Step, list[Piece]]]:
    """Recent calls with their results, and replies, by their worth for their weight.

    They lose worth quickly, unless they show a file that is being edited or that the task names: the next
    edit must quote that text exactly.
    """
    recent = steps[: -_RECENT_STEPS - 1 : -1]
    task = [piece.text[:20_000] for step in requests(steps) for piece in step.of(Source.WORDS)]
    edited = dict.fromkeys(FILE_NAME.findall(" ".join(task)), 3)
    for age, step in reversed(list(enumerate(recent))):
        edits = [call for call in step.of(Source.CALL) if "\\n" in call.text or "\n" in call.text]
        edited |= {name: min(age, edited.get(name, age)) for call in edits for name in files(call)}
    ranked: list[tuple[float, Step, list[Piece]]] = []
    repeated: set[str] = set()
    for age, step in enumerate(recent):
        own = step.of(Source.REPLY, Source.REASONING, Source.CALL)
        for call in (*step.of(Source.CALL),) or (None,):
            worth = _FADE**age
            if call:
                if call.part.tool + call.text in repeated or agents.PLAN_TOOL.search(call.part.tool):
                    continue  # what it shows is out of date
                repeated.add(call.part.tool + call.text)
                of_file = max(
                    (_FADE_OF_FILES ** edited.get(name, age + 50) for name in files(call)), default=0
                )
                worth += of_file * _FADE_OF_FILES**age * (0.3 if is_command(call) else 3)
            results = step.of(Source.OUTPUT, Source.WORDS, Source.UNSURE, Source.MEDIA)
            pieces = own + [piece for piece in results if piece.call is call]
            ranked.append((worth / (sum(map(step.weights.__getitem__, pieces)) + 200) ** 0.3, step, pieces))
    return [(step, pieces) for _, step, pieces in sorted(ranked, key=lambda each: -each[0])]
