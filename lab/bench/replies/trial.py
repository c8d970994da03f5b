"""One case, run once: the scripted model, the agent that works with it, and the verdict.

The agent is as helpful as a real one. It sends a failed request again, and answers a call that is cut off or
invalid with an error that the model can act on. Like a real one, it stops at the first reply with no call.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import anthropic
import jsonschema
import openai

from lab import faults, sdk
from lab.bench.replies.cases import TOOLS, Case
from lab.markup import MARKUPS
from lab.puppet import Puppet
from lab.sdk import Answer, Api, Call, Question, Step

_SPARE_TURNS = 4
_RECEIPT = "Done, with receipt R{}."
_SCHEMAS = {tool["name"]: tool["parameters"] for tool in TOOLS}


@dataclass(frozen=True)
class Way:
    api: Api
    stream: bool

    def __str__(self) -> str:
        return f"{self.api}, {'streamed' if self.stream else 'not streamed'}"


@dataclass(frozen=True)
class Verdict:
    fault: str | None
    """Why the task is not done, or how the good reply was changed."""
    written: int


class Model:
    """The script.

    It finds its place in the plan from the prompt, and remembers only whether it has slipped.
    """

    def __init__(self, case: Case, template: str) -> None:
        self._case, self._markup = case, MARKUPS[template]
        self._slip = case.slip
        self._own_words = "".join(map(self._markup.write, [*case.plan, *case.habit]))

    def __call__(self, prompt: str) -> str:
        case, markup = self._case, self._markup
        conversation, begun = markup.split(prompt)
        done = max((n for n in range(len(case.plan)) if _RECEIPT.format(n) in conversation), default=0)
        turn = case.plan[done]
        if slip := self._slip:
            self._slip = None
            return faults.slipping(markup, begun, slip, turn)
        results = [step.result for step in case.steps]
        if case.habit and not done and not faults.is_told_something(prompt, results, self._own_words):
            # In a cycle, the call that is due is the one whose result is the oldest.
            seen = [conversation.rfind(result) for result in results[: len(case.habit)]]
            turn = case.habit[seen.index(min(seen))]
        return markup.go_on(begun, turn)


class Trial:
    """Runs cases through the contender at `url`, which may be the server's own."""

    def __init__(self, server: Puppet, template: str, url: str, *, strict: bool) -> None:
        self._server, self._template, self._url, self._strict = server, template, url, strict
        self._tickets = 0

    def task(self, case: Case, way: Way) -> Verdict:
        """Run a faulty task.

        It is done if exactly the plan's calls ran and the agent got the plan's last words.
        """
        return self._judged(case, lambda: self._work(case, way))

    def good_reply(self, case: Case, way: Way) -> Verdict:
        """Ask for a good reply, and compare its text and calls with those that the server gives directly."""
        self._server.play(Model(case, self._template))
        direct = sdk.ask(self._server.url, way.api, self._question(case, case.steps), stream=False)

        def change() -> str | None:
            got = self._ask(case, way, case.steps)
            if isinstance(got, str):
                return got
            is_same = (got.text.strip(), got.calls) == (direct.text.strip(), direct.calls)
            return None if is_same else f"it became {_described(got)}"

        return self._judged(case, change)

    def _judged(self, case: Case, find_fault: Callable[[], str | None]) -> Verdict:
        self._tickets += 1
        self._server.play(Model(case, self._template))
        before = self._server.tokens_written()
        return Verdict(find_fault(), self._server.tokens_written() - before)

    def _work(self, case: Case, way: Way) -> str | None:
        steps, due = list(case.steps), [call for turn in case.plan for call in turn.calls]
        ran: list[Call] = []
        last = ""
        for _ in range(len(case.plan) + _SPARE_TURNS):
            answer = self._ask(case, way, steps)
            if isinstance(answer, str):
                last = answer
                continue
            last = _described(answer)
            if not answer.calls:
                is_done = ran == due and answer.text.strip() == case.plan[-1].text
                return None if is_done else f"it ended after {len(ran)} of {len(due)} calls with {last}"
            steps += [_perform(call, case, ran) for call in answer.calls]
        return f"it did not end, and last got {last}"

    def _ask(self, case: Case, way: Way, steps: Sequence[Step]) -> Answer | str:
        """Return the answer, or the text of the error that came instead."""
        try:
            return sdk.ask(
                self._url, way.api, self._question(case, steps), stream=way.stream, strict=self._strict
            )
        except (openai.APIError, anthropic.APIError, sdk.InconsistentStream) as error:
            return f"{type(error).__name__}: {error}"[:200]

    def _question(self, case: Case, steps: Sequence[Step]) -> Question:
        # The number makes each run a conversation of its own.
        return Question(f"Ticket {self._tickets}. {case.words}", steps, TOOLS, cap=case.cap)


def _perform(call: Call, case: Case, ran: list[Call]) -> Step:
    """Run the call, and add it to `ran` if it had an effect."""
    if earlier := next((step for step in case.steps if step.call == call), None):
        return earlier
    if not isinstance(call.arguments, dict):
        return Step(Call(call.name, {}), "Error: the call was cut off before its end.")
    try:
        jsonschema.validate(call.arguments, _SCHEMAS.get(call.name, False))
    except jsonschema.ValidationError as error:
        return Step(call, f"Error: the call does not fit its tool: {error.message}")
    ran.append(call)
    return Step(call, _RECEIPT.format(len(set(map(repr, ran)))))


def _described(answer: Answer) -> str:
    return f"{answer.ending}: {answer.text[:80]!r} {str(answer.calls)[:120]}"
