"""Agent conversations, generated from a seed: a task, then tool calls and their results without end.

No two requests are the same, and no two conversations share a step. The text is code, test logs and prose,
with some of it outside ASCII, and goes out as UTF-8 as a JavaScript agent sends it.
"""

import json
from collections.abc import Iterator
from random import Random
from typing import Any

Json = dict[str, Any]

MODEL = "mock"
BYTES_PER_TOKEN = 3.8  # of request body, by the test models' tokenizer
_VOCABULARY = (
    "account buffer cache client config cursor entry error event field file handler header index item key "
    "limit line list message model name node offset order parser path queue record request result route "
    "schema server session size state stream table task token user value window worker"
)
_WORDS = _VOCABULARY.split()
_VERBS = ("reads", "keeps", "returns", "checks", "updates", "drops", "needs", "builds")
_TOOLS = ("read", "edit", "bash", "write", "grep", "glob", "fetch", "plan")


def encoded(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


class Writer:
    def __init__(self, seed: object) -> None:
        self.random = Random(repr(seed))

    def name(self) -> str:
        return "_".join(self.random.choices(_WORDS, k=self.random.randint(1, 2)))

    def path(self) -> str:
        return f"src/{self.name()}/{self.name()}.py"

    def prose(self, sentences: int) -> str:
        return " ".join(
            "The {} {} {verb} each {} in the {} before the next {}.".format(
                *self.random.choices(_WORDS, k=5), verb=self.random.choice(_VERBS)
            )
            for _ in range(sentences)
        )

    def code(self, functions: int) -> str:
        return "\n\n".join(
            f"def {self.name()}(self, {(first := self.name())}, {(second := self.name())}=None):\n"
            f'    """{self.prose(1)}"""\n'
            f"    if {second} is not None and len({first}) > {self.random.randrange(500)}:\n"
            f'        raise ValueError("unexpected {self.name()}")\n'
            f"    return self.{self.name()}.get({first})\n"
            for _ in range(functions)
        )

    def log(self, lines: int) -> str:
        verdicts = self.random.choices(["✓ passed", "FAILED: AssertionError"], [15, 1], k=lines)
        return "\n".join(f"tests/test_{self.name()}.py::test_{self.name()} {said}" for said in verdicts)

    def tool(self, name: str, sentences: int) -> Json:
        properties = {
            field: {"type": "string", "description": self.prose(1)} for field in ("path", "command", "text")
        }
        schema = {"type": "object", "properties": properties if sentences else {"path": {"type": "string"}}}
        function = {"name": name, "description": self.prose(sentences), "parameters": schema}
        return {"type": "function", "function": function}


class Conversation:
    """A chat history. A `terse` one has one tool and steps of a line, so that it stays near 1 KB."""

    def __init__(self, seed: object, *, terse: bool = False) -> None:
        agent, self._writer, self._terse = Writer("agent"), Writer(seed), terse
        self.tools = [agent.tool("read", 0)] if terse else [agent.tool(name, 6) for name in _TOOLS]
        self.messages: list[Json] = []
        self._encoded: list[bytes] = []
        self._bytes = len(encoded(self.tools))
        self.add({"role": "system", "content": agent.prose(1 if terse else 60)})
        self.add({"role": "user", "content": self._writer.prose(2 if terse else 5)})

    @property
    def tokens(self) -> int:
        return int(self._bytes / BYTES_PER_TOKEN)

    def add(self, message: Json) -> None:
        self.messages.append(message)
        self._encoded.append(encoded(message))
        self._bytes += len(self._encoded[-1]) + 1

    def step(self) -> None:
        writer = self._writer
        if not self._terse and writer.random.random() < 0.05:
            self.add({"role": "assistant", "content": writer.prose(4)})
            self.add({"role": "user", "content": writer.prose(2)})
            return
        tool, arguments, result = self._action()
        call_id = f"call_{writer.random.getrandbits(48):012x}"
        function = {"name": tool, "arguments": json.dumps(arguments)}
        said = None if self._terse else writer.prose(writer.random.randrange(3)) or None
        calls = [{"id": call_id, "type": "function", "function": function}]
        self.add({"role": "assistant", "content": said, "tool_calls": calls})
        self.add({"role": "tool", "tool_call_id": call_id, "content": result})

    def grown_to(self, tokens: int) -> "Conversation":
        while self.tokens < tokens:
            self.step()
        return self

    def body(self, **fields: Any) -> bytes:
        head = encoded({"model": MODEL, "max_tokens": 4096, **fields, "tools": self.tools})
        return b'%b,"messages":[%b]}' % (head[:-1], b",".join(self._encoded))

    def turns(self, count: int, **fields: Any) -> Iterator[bytes]:
        """The next requests, each a step longer than the one before."""
        for _ in range(count):
            self.step()
            yield self.body(**fields)

    def _action(self) -> tuple[str, Json, str]:
        writer = self._writer
        if self._terse:
            return "read", {"path": writer.path()}, writer.prose(1)
        size = min(int(writer.random.lognormvariate(1.3, 0.9)) + 1, 40)  # mostly small, now and then large
        match writer.random.choice(["read", "edit", "bash"]):
            case "read":
                return "read", {"path": writer.path()}, writer.code(size)
            case "edit":
                return "edit", {"path": writer.path(), "text": writer.code(size // 2 + 1)}, "Edit applied."
            case _:
                return "bash", {"command": f"pytest -v {writer.path()}"}, writer.log(3 * size)
