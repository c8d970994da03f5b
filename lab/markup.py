"""How each family of models writes a reply as raw text, for the scripts of `lab.puppet`.

A script decides on a `Turn`. `Markup.go_on` then gives the raw text that is left of it, whatever part of the
reply the prompt already holds. So a script need not know whether a proxy continues replies or asks again.
"""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from lab.puppet import rest_of
from lab.sdk import Call


@dataclass(frozen=True)
class Turn:
    """The reply that the model means to write. A model that does not think leaves the thought out."""

    thought: str = ""
    text: str = ""
    calls: Sequence[Call] = ()


@dataclass(frozen=True)
class Markup:
    """The tags with which one family of models writes thinking, text and calls."""

    reply_start: str
    """A pattern whose last match in a prompt ends where the model's reply begins."""
    call_opening: str
    call_body: Callable[[Call], str]
    """A function that writes the part of a call that follows `call_opening`."""
    thought_opening: str = ""
    thought_closing: str = ""
    gap: str = ""
    """The white space after the thought, and before each call that follows text or another call."""
    answer_opening: str = ""
    """The tag that opens a text answer. A family that has one never writes text and calls together."""

    @property
    def thinks(self) -> bool:
        return bool(self.thought_closing)

    def call(self, call: Call) -> str:
        return self.call_opening + self.call_body(call)

    def write(self, turn: Turn) -> str:
        thought = self.thought_opening + turn.thought + self.thought_closing + self.gap
        return thought * self.thinks + self._action(turn)

    def split(self, prompt: str) -> tuple[str, str]:
        """Split a prompt into the conversation and the part of the reply that is already written."""
        start = max((match.end() for match in re.finditer(self.reply_start, prompt, re.DOTALL)), default=0)
        return prompt[:start], prompt[start:]

    def go_on(self, begun: str, turn: Turn) -> str:
        """Return the rest of the turn after `begun`.

        If a proxy has closed the thought, go on to the action.
        """
        if (rest := after(begun, self.write(turn))) is not None:
            return rest
        closing = self.thought_closing.strip()
        if not self.thinks or not begun.lstrip().startswith(self.thought_opening.strip()):
            return self._act(begun, turn)
        if closing in begun:
            return self._act(begun.rpartition(closing)[2], turn)
        return (rest_of(turn.thought, begun) or "") + self.thought_closing + self.gap + self._action(turn)

    def _action(self, turn: Turn) -> str:
        """Return the turn's action, which is its text and its calls."""
        if self.answer_opening:
            return "".join(map(self.call, turn.calls)) or (turn.text and self.answer_opening + turn.text)
        return self.gap.join(filter(None, [turn.text, *map(self.call, turn.calls)]))

    def _act(self, said: str, turn: Turn) -> str:
        """Return the rest of the turn's action, of which `said` has been written since the thought."""
        action, calls = self._action(turn), self._action(Turn(calls=turn.calls))
        if (rest := after(said, action)) is not None:
            return rest
        opened = said[said.find(self.call_opening) :] if self.call_opening in said else ""
        if opened and (rest := after(opened, calls)) is not None:
            return rest
        # The template may have rewritten the start of the model's words, so look for their end instead.
        if (rest := rest_of(action, said)) is not None:
            return rest
        return self.gap + (calls or action)


def after(begun: str, whole: str) -> str | None:
    """Return the rest of `whole` if it starts with `begun`, ignoring white space, or else None."""
    if whole.startswith(begun):
        return whole[len(begun) :]
    solid = "".join(begun.split())
    if not "".join(whole.split()).startswith(solid):
        return None
    ends = [0, *(match.end() for match in re.finditer(r"\S", whole))]
    rest, spaces = whole[ends[len(solid)] :], begun[len(begun.rstrip()) :]
    return rest.removeprefix(spaces)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _plain(value: Any) -> str:
    return value if isinstance(value, str) else _json(value)


def _qwen_call(call: Call) -> str:
    fields = "".join(f"<parameter={k}>\n{_plain(v)}\n</parameter>\n" for k, v in call.arguments.items())
    return f"\n<function={call.name}>\n{fields}</function>\n</tool_call>"


def _hermes_call(call: Call) -> str:
    return f"\n{_json({'name': call.name, 'arguments': call.arguments})}\n</tool_call>"


def _glm_call(call: Call) -> str:
    fields = (f"<arg_key>{k}</arg_key><arg_value>{_plain(v)}</arg_value>" for k, v in call.arguments.items())
    return f"{call.name}{''.join(fields)}</tool_call>"


def _gemma_value(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_gemma_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_gemma_value, value))}]"
    return f'<|"|>{value}<|"|>' if isinstance(value, str) else _json(value)


_CHATML = r"<\|im_start\|>assistant\n"

MARKUPS = {
    "qwen3_8": Markup(_CHATML, "<tool_call>", _qwen_call, "<think>\n", "\n</think>", gap="\n\n"),
    "qwen3_coder": Markup(_CHATML, "<tool_call>", _qwen_call, gap="\n"),
    "qwen2_5": Markup(_CHATML, "<tool_call>", _hermes_call, gap="\n"),
    "glm4_7": Markup(r"<\|assistant\|>", "<tool_call>", _glm_call, "<think>", "</think>"),
    "gptoss": Markup(
        r"<\|start\|>(?!assistant).*?<\|end\|><\|start\|>assistant",
        "<|start|>assistant<|channel|>commentary to=functions.",
        lambda call: f"{call.name} <|constrain|>json<|message|>{_json(call.arguments)}",
        "<|channel|>analysis<|message|>",
        "<|end|>",
        answer_opening="<|start|>assistant<|channel|>final<|message|>",
    ),
    "gemma4": Markup(
        r"<\|turn>model\n|<tool_response\|>",
        "<|tool_call>",
        lambda call: f"call:{call.name}{_gemma_value(call.arguments)}<tool_call|>",
        "<|channel>thought\n",
        "<channel|>",
    ),
    "mistral_large_4": Markup(
        r"\[/INST\]|\[/TOOL_RESULTS\]",
        "[TOOL_CALLS]",
        lambda call: f"{call.name}[ARGS]{_json(call.arguments)}",
        "[THINK]",
        "[/THINK]",
    ),
    "llama3_1": Markup(
        r"<\|start_header_id\|>assistant<\|end_header_id\|>\n\n",
        '{"name": ',
        lambda call: f'"{call.name}", "parameters": {_json(call.arguments)}}}',
    ),
}
"""Each family's markup, by the name of its chat template."""
