"""Made-up agents: seeded histories, the same history in each dialect, and a fitter with no server."""

import json
import random

from proxy.budget.calibration import Calibration
from proxy.budget.counting import estimate
from proxy.budget.reserve import Policy
from proxy.compactor.memory import Cuts
from proxy.dialects import CHAT, DIALECTS, MESSAGES
from proxy.dialects.reader import Reader
from proxy.dialects.request import Envelope
from proxy.pipeline.shape.fitting import Fitter
from proxy.pipeline.shape.measuring import Meter
from proxy.pipeline.shape.planning import unanswered_message

WORDS = "the test fails when a value is read from this file before it has been set up by its owner".split()  # noqa: SIM905
READERS = {dialect: Reader(dialect, estimate) for dialect in DIALECTS}


def system(text="You are a coding agent."):
    return {"role": "system", "content": text}


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def call(call_id, tool, arguments):
    spelled = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"id": call_id, "type": "function", "function": {"name": tool, "arguments": spelled}}


def calling(*calls, text=None):
    return {"role": "assistant", "content": text, "tool_calls": list(calls)}


def result(call_id, text):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def step(number, tool, arguments, output):
    return [calling(call(f"c{number:08}", tool, arguments)), result(f"c{number:08}", output)]


def prose(rng, words):
    return " ".join(rng.choices(WORDS, k=words)) + "."


def code(rng, lines):
    return "\n".join(
        f"def {rng.choice(WORDS)}_{rng.randrange(9999)}(value):"
        if line % 4 == 0
        else f"    value = {rng.choice(WORDS)}_{rng.randrange(99)}(value, {rng.randrange(99)})"
        for line in range(lines)
    )


def work(count, seed=0, lines=30, first=0):
    """A run of tool calls."""
    rng, messages = random.Random(seed), []
    for number in range(first, first + count):
        messages += step(number, "read", {"path": f"src/module_{seed}_{number}.py"}, code(rng, lines))
    return messages


def random_history(rng, steps, *, tools=True, parallel=True, interrupts=True):
    """Calls, replies and instructions in any order that the options allow, and now and then a huge result."""
    messages = [system()] * rng.randrange(2) + [user(f"The task: {prose(rng, 30)}")]
    for number in range(steps):
        if not tools or rng.random() < 0.25:
            messages += [assistant(prose(rng, rng.randrange(5, 200))), user(f"{prose(rng, 12)} ({number})")]
            continue
        ids = [f"c{number:06}{n:02}" for n in range(rng.choice([1, 1, 3]) if parallel else 1)]
        calls = [call(id_, "bash", {"command": f"cat src/file_{rng.randrange(30)}.py"}) for id_ in ids]
        messages.append(calling(*calls, text=rng.choice([None, "", prose(rng, 10)])))
        messages += [result(id_, code(rng, rng.choices([0, 5, 40, 900], [2, 8, 9, 1])[0])) for id_ in ids]
        if interrupts and rng.random() < 0.1:
            messages.append(user(f"{prose(rng, 8)} ({number})"))
    return messages


def turns(messages):
    """The history as the client sends it at each turn."""
    ends = [end for end in range(1, len(messages)) if messages[end]["role"] == "assistant"]
    return [messages[:end] for end in [*ends, len(messages)] if messages[end - 1]["role"] != "assistant"]


def spoken_in(dialect, messages):
    """A chat history as a body of this dialect."""
    if dialect is CHAT:
        return {"messages": messages}
    prompt = "\n".join(message["content"] for message in messages if message["role"] == "system")
    rest = [message for message in messages if message["role"] != "system"]
    if dialect is MESSAGES:
        return {"messages": _as_messages(rest)} | ({"system": prompt} if prompt else {})
    return {
        "input": [item for message in rest for item in _as_items(message)],
        "instructions": prompt or None,
    }


def _as_items(message):
    if message["role"] == "tool":
        yield {
            "type": "function_call_output",
            "call_id": message["tool_call_id"],
            "output": message["content"],
        }
    elif message["content"]:
        yield {"type": "message", "role": message["role"], "content": message["content"]}
    for made in message.get("tool_calls", ()):
        yield {"type": "function_call", "call_id": made["id"], **made["function"]}


def _as_messages(messages):
    merged = []
    for message in messages:
        role, text = "assistant" if message["role"] == "assistant" else "user", message["content"]
        if message["role"] == "tool":
            blocks = [{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": text}]
        else:
            blocks = [{"type": "text", "text": text}] if text else []
        for made in message.get("tool_calls", ()):
            name, arguments = made["function"]["name"], json.loads(made["function"]["arguments"])
            blocks.append({"type": "tool_use", "id": made["id"], "name": name, "input": arguments})
        if merged and merged[-1]["role"] == role:
            merged[-1]["content"] += blocks
        else:
            merged.append({"role": role, "content": blocks})
    return merged


def request_of(body, dialect=CHAT):
    body = spoken_in(dialect, body) if isinstance(body, list) else body
    return Envelope.open(dialect, json.dumps(body).encode()).read(READERS[dialect])


def text_of(request):
    """All the text that the model would see of the history."""
    history = request.history
    return "\n".join(part.text for index in range(len(history.entries)) for part in history.parts(index))


class Offline:
    """Budget and compactor, as a proxy would run them for a server whose count is the estimate."""

    def __init__(self, window, reserve=4096, threshold=1.0, ask=None, can_continue=False):
        self.window, self.policy, self.cuts, self.ask = window, Policy(reserve, threshold), Cuts(), ask
        self.calibration, self.can_continue = Calibration(), can_continue

    async def send(self, body, dialect=CHAT, **fields):
        async def count(request):
            return request.history.weight

        request = request_of(body, dialect)
        fields |= {"count_exactly": count, "can_continue": self.can_continue}
        meter = Meter(self.policy, self.calibration, self.window, request.cap, **fields)
        prompt = await Fitter(meter, self.cuts, summarize=self.ask).fit(request)
        if prompt.is_too_long:
            self.cuts.refuse(unanswered_message(request.timeline))
            raise prompt.refusal(self.policy, prompt.budget.window)
        return prompt

    async def follow(self, messages, dialect=CHAT):
        return [await self.send(turn, dialect) for turn in turns(messages)]
