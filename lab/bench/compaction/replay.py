"""Sends a transcript's turns through a proxy, and judges the prompts that reach the tap.

What a turn needs is worked out once, from the transcript alone, so every contender meets the same test.
"""

import json
import re
from array import array
from dataclasses import dataclass

import httpx

from lab.bench.compaction.results import Outcome, Replayed
from lab.bench.compaction.tap import Model, Prompt, Tap, common_prefix
from lab.bench.compaction.transcripts import Json, Transcript, text_of

NAME = re.compile(r"[A-Za-z_][\w./-]{4,}\w")
LOOKS_LIKE_CODE = re.compile(r"[_/.\d]|[a-z][A-Z]")


def reserve_for(window: int) -> int:
    """The least room for the reply that does not count as cramped."""
    return min(4096, window // 4)


@dataclass(frozen=True)
class Needs:
    """What the prompt should still hold, on a turn whose history does not fit."""

    task: str
    newest: str
    names: list[str]


@dataclass(frozen=True)
class Turn:
    request: Json
    needs: Needs | None


@dataclass(frozen=True)
class Script:
    name: str
    turns: list[Turn]
    ideal_prefill: int  # what an endless window would process


def script(transcript: Transcript, model: Model, cap: int | None) -> Script:
    messages = transcript.messages
    fields: Json = {"model": "test"}
    fields |= {"tools": transcript.tools} if transcript.tools else {}
    fields |= {"max_tokens": cap} if cap else {}
    task = next(text_of(message) for message in messages if message["role"] == "user").strip()
    fixed = text_of([message for message in messages if message["role"] == "system"]) + json.dumps(fields)
    limit = model.window - reserve_for(model.window)

    turns: list[Turn] = []
    history, whole, ideal = "", array("i"), 0
    for index, reply in enumerate(messages):
        if reply["role"] == "assistant" and index and messages[index - 1]["role"] != "assistant":
            request, needs = fields | {"messages": messages[:index]}, None
            if len(whole) <= limit:  # past the limit, growth is counted once, at the end
                previous, whole = whole, model.tokenize(model.render(request))
                ideal += len(whole) - common_prefix(previous, whole)
            if len(whole) > limit:
                names = [name for name in _names(reply) if name in history and name not in fixed]
                needs = Needs(task, _newest(messages[index - 1], model.window), names)
            turns.append(Turn(request, needs))
        history += text_of(reply) + "\n"
    if turns:
        ideal += len(model.tokenize(model.render(turns[-1].request))) - len(whole)
    return Script(transcript.name, turns, ideal)


def _names(reply: Json) -> list[str]:
    return sorted({name for name in NAME.findall(text_of(reply)) if LOOKS_LIKE_CODE.search(name)})


def _newest(message: Json, window: int) -> str:
    """The message whole, or only its end if it is over a quarter of the window at 3 characters a token."""
    text = text_of(message.get("content")).strip()
    return text if len(text) < window * 0.75 else text[-200:]


def replay(script: Script, tap: Tap, proxy: httpx.Client) -> Replayed:
    outcomes, before, last_prompt = [], tap.prefilled, ""
    for turn in script.turns:
        prompt = _send(turn.request, tap, proxy)
        outcomes.append(judge(turn.needs, prompt, tap.model.window))
        last_prompt = prompt.text if prompt else last_prompt
    return Replayed(
        transcript=script.name,
        turns=outcomes,
        prefilled=tap.prefilled - before,
        ideal_prefill=script.ideal_prefill,
        last_prompt=last_prompt,
    )


def _send(request: Json, tap: Tap, proxy: httpx.Client) -> Prompt | None:
    """The prompt that the model answered, if the turn succeeded."""
    tap.last = None
    try:
        answer = proxy.post("/v1/chat/completions", json=request)
    except httpx.TransportError:
        return None
    return tap.last if answer.status_code == 200 else None


def judge(needs: Needs | None, prompt: Prompt | None, window: int) -> Outcome:
    tokens = prompt.tokens if prompt else None
    cramped = prompt is not None and prompt.room < reserve_for(window)
    if needs is None:
        return Outcome(tokens=tokens, cramped=cramped)
    kept = prompt.text if prompt else ""
    return Outcome(
        tokens=tokens,
        cramped=cramped,
        over=True,
        needed=len(needs.names),
        missed=[name for name in needs.names if name not in kept],
        newest=prompt is not None and needs.newest in kept,
        task=needs.task in kept,
    )
