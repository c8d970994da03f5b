"""Explaining a recording: its conversations, one conversation's turns, or what the model got in one turn."""

import json
import shlex
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from proxy.commands.explain import tables
from proxy.compactor.cut import Fate
from proxy.compactor.description import Totals
from proxy.errors import CommandError
from proxy.names import shortened
from proxy.recording import reading
from proxy.recording.entry import Entry
from proxy.recording.file_format import Unreadable
from proxy.recording.folder import conversations_in, files_in
from proxy.recording.turn import RecordedTurn, prompt_of


class Choice(NamedTuple):
    """The turn, request and attempt to show. Each is counted from 1, and None means the last."""

    turn: int
    request: int | None = None
    attempt: int | None = None


def explain(path: Path, choice: Choice | None, *, as_json: bool) -> str:
    if as_json and not choice:
        raise CommandError("--json prints one turn's forwarded request, so it needs --turn N")
    try:
        with reading.damage_as_unreadable():
            if path.is_dir() and not files_in(path):
                found = [each for each in conversations_in(path) if files_in(each)]
                if len(found) != 1:
                    return _list_conversations(path, found, choice)
                [path] = found
            if choice is None:
                return "\n".join(_list_turns(path))
            turn, requests = _chosen(path, choice)
            if as_json and turn.attempt:
                return json.dumps(turn.attempt.body, indent=2)
            if as_json:
                raise CommandError(f"{path}: turn {choice.turn} was never forwarded")
            return "\n".join(_describe_turn(turn, choice, requests))
    except Unreadable as error:
        raise CommandError(f"{path}: {error}") from None


def _list_conversations(root: Path, found: list[Path], choice: Choice | None) -> str:
    if not found:
        raise CommandError(f"{root}: it holds no recording")
    if choice:
        raise CommandError(f"{root}: it holds {len(found)} conversations; leave out --turn to list them")
    lines = ["Give one of these to elbowroom explain:", ""]
    for folder in found:
        try:
            last = next(reading.files(files_in(folder)[-1][0]))
            turns = f"up to turn {last.turns[-1]['turn']}" if last.turns else "no turn"
            agent, number, model = (last.header[name] for name in ("agent", "conversation", "model"))
            about = f"{agent} #{number}, {shortened(model)}, {turns}"
        except Unreadable as error:
            about = str(error)
        lines.append(f"{shlex.quote(str(folder))}  {about}")
    return "\n".join(lines)


def _list_turns(path: Path) -> Iterator[str]:
    yield f"{'Turn':>5}  {'Time':<16}{'Tokens':>7}  {'Reply':<24}Changes"
    last_turn = 0
    for entry in reading.entries(path):
        last_turn = max(last_turn, entry.turn)
        attempt = entry.attempts[-1] if entry.attempts else None
        tokens, changes = (str(attempt.tokens), ", ".join(attempt.changes)) if attempt else ("", "")
        reply = shortened(_ending(entry), 22)
        yield f"{entry.turn:>5}  {_clock(entry):<16}{tokens:>7}  {reply:<24}{changes}".rstrip()
    if not last_turn:
        raise CommandError(f"{path}: it holds no recording")
    yield f"\nTo see a turn: elbowroom explain {shlex.quote(str(path))} --turn {last_turn}"


def _chosen(path: Path, choice: Choice) -> tuple[RecordedTurn, int]:
    """Give the chosen request, and the number of requests that were made for its turn."""
    if not (found := RecordedTurn.find(path, choice.turn)):
        raise CommandError(f"{path}: it holds no turn {choice.turn}; leave out --turn to list the turns")
    if (choice.request or 0) > len(found):
        raise CommandError(f"--request: the last of turn {choice.turn} is {len(found)}")
    turn = found[(choice.request or 0) - 1]
    if (choice.attempt or 0) > len(turn.entry.attempts):
        raise CommandError(f"--attempt: the last of this request is {len(turn.entry.attempts)}")
    return replace(turn, attempt_number=choice.attempt), len(found)


def _describe_turn(turn: RecordedTurn, choice: Choice, requests: int) -> Iterator[str]:
    entry, attempt, attempts = turn.entry, turn.attempt, len(turn.entry.attempts)
    yield f"Turn {entry.turn}, {_clock(entry)}: {_ending(entry)}"
    if requests > 1:
        yield f"This is request {choice.request or requests} of {requests}; --request N shows another."
    if not (attempt and turn.sent):
        yield "Nothing was forwarded."
        return
    if attempts > 1:
        yield f"This is attempt {choice.attempt or attempts} of {attempts}; --attempt N shows another."
    window = f", on a window of {attempt.window}" if attempt.window else ""
    yield f"About {attempt.tokens} tokens went to {attempt.server}{window}."
    changes = [*attempt.changes, f"mend:{attempt.retry}"] if attempt.retry else attempt.changes
    yield f"Changes: {', '.join(changes) or 'none'}"
    if difference := turn.difference:
        yield f"\nSince the turn before, the client has changed {difference.where}:"
        yield f"  - {difference.before}\n  + {difference.after}"
    yield ""
    yield from tables.fates(turn.request.timeline, turn.messages, turn.paths)
    yield f"\nIn all: {Totals.of(turn.messages)}."
    for fate in reversed(Fate):
        if paths := [path for path, its_fate in turn.files.items() if its_fate is fate]:
            yield f"Files {fate.name.lower()}: {', '.join(paths)}"
    yield "\nWhat the model got, less its tools, which --json shows:"
    yield from tables.conversation(prompt_of(turn.sent))
    reply = entry.reply
    said = [("thinking", reply.thinking), ("text", reply.text)]
    said += (("call", f"{call.name} {call.arguments}") for call in reply.calls)
    if said := [(kind, text) for kind, text in said if text]:
        yield "\nIts reply, over all attempts:" if attempts > 1 else "\nIts reply:"
        yield from tables.conversation(said)


def _ending(entry: Entry) -> str:
    reply = entry.reply
    if entry.error:
        return f"failed: {entry.error}"
    if reply.calls:
        return f"calls {', '.join(dict.fromkeys(call.name for call in reply.calls))}"
    if reply.stop == "limit":
        return "cut off"
    return "an answer" if reply.text.strip() else "empty"


def _clock(entry: Entry) -> str:
    return f"{datetime.fromtimestamp(entry.time).astimezone():%b %d %H:%M:%S}"
