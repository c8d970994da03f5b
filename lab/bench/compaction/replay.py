"""Sends a transcript's turns through a proxy, and judges the prompts that reach the tap."""

from array import array
from dataclasses import dataclass

from lab.bench.compaction.contenders import Send
from lab.bench.compaction.matching import Forwarded
from lab.bench.compaction.needs import Needs, needs_by_turn
from lab.bench.compaction.results import Outcome, Replayed
from lab.bench.compaction.tap import Model, Prompt, Tap, common_prefix, reserve_for
from lab.bench.compaction.transcripts import Transcript
from lab.wire import Json


@dataclass(frozen=True)
class Turn:
    request: Json
    needs: Needs | None  # None while the whole history fits the window


@dataclass(frozen=True)
class Script:
    name: str
    turns: list[Turn]
    ideal_prefill: int  # what an endless window would process


def script(recorded: Transcript, sent: Transcript, model: Model, cap: int | None) -> Script:
    """Build a transcript's turns.

    The requests come from `sent`, a rewrite that may hide who wrote what, so the needs come from `recorded`.
    """
    fields: Json = {"model": "test"}
    fields |= {"tools": sent.tools} if sent.tools else {}
    fields |= {"max_tokens": cap} if cap else {}
    limit = model.window - reserve_for(model.window)

    turns: list[Turn] = []
    whole, ideal = array("i"), 0
    for index, needs in zip(sent.turns(), needs_by_turn(recorded, model.window), strict=True):
        request = fields | {"messages": sent.messages[:index]}
        if len(whole) <= limit:  # past the limit, growth is counted once, at the end
            previous, whole = whole, model.tokenize(model.render(request))
            ideal += len(whole) - common_prefix(previous, whole)
        turns.append(Turn(request, needs if len(whole) > limit else None))
    if turns:
        ideal += model.count(turns[-1].request) - len(whole)
    return Script(recorded.name, turns, ideal)


def replay(script: Script, tap: Tap, send: Send) -> Replayed:
    outcomes, before, last_prompt = [], tap.prefilled, ""
    for turn in script.turns:
        prompt = send(turn.request)
        outcomes.append(judge(turn.needs, prompt, tap.model.window))
        last_prompt = prompt.text if prompt else last_prompt
    return Replayed(
        transcript=script.name,
        turns=outcomes,
        prefilled=tap.prefilled - before,
        ideal_prefill=script.ideal_prefill,
        last_prompt=last_prompt,
    )


def judge(needs: Needs | None, prompt: Prompt | None, window: int) -> Outcome:
    tokens = prompt.tokens if prompt else None
    cramped = prompt is not None and prompt.room < reserve_for(window)
    if needs is None:
        return Outcome(tokens=tokens, cramped=cramped)
    text, messages = (prompt.text, prompt.messages) if prompt else ("", [])
    met = needs.met(Forwarded(messages))
    met["recall"] = [name in text for name in needs.names]
    met["newest"] = [prompt is not None and needs.newest in text]
    return Outcome(tokens=tokens, cramped=cramped, met=met)
