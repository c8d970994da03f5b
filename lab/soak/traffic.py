"""Generates the soak's requests from a seed. Each names the endings that are right for it."""

import gzip
import json
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import count
from random import Random
from typing import Any

from lab import wire
from lab.bench.overhead.workload import Conversation
from lab.fuzz.draw import Draw
from lab.soak.client import Call, Ending

WINDOWS = (16384, 12288)
FLOOD_MARK = "flood"

_WHOLE, _FAILED, _REFUSED, _LEFT = (
    frozenset({ending}) for ending in (Ending.WHOLE, Ending.FAILED, Ending.REFUSED, Ending.LEFT)
)
_SURVIVABLE = (
    *("gzip", "no usage", "absurd usage", "tiny usage", "split", "CRLF", "comments", "no [DONE]"),
    *("reset once", "cache full once", "loading once"),
)
_FATAL = ("reset", "HTML error", "HTML success", "reset midway", "end midway", "error midway")
_LONGEST_HISTORY = 60_000
# These exceed what the proxy keeps: 16,384 conversations, 40,000 messages per API, and 8 MiB of cuts.
_SHORT_TO_FILL, _MESSAGES_EACH, _CUT_TO_FILL = 15_000, 10, 2_000


class Traffic:
    def __init__(self, seed: int) -> None:
        self._random = Random(seed)
        self._numbers = count()
        self._agents = {api: Conversation((seed, api)) for api in wire.PATHS}
        self._long = Conversation("long").grown_to(max(WINDOWS) + 2000)

    def filling(self) -> Iterator[Call]:
        """Yield enough distinct conversations to fill each of the proxy's bounded stores."""
        for number in range(_SHORT_TO_FILL + _CUT_TO_FILL):
            is_cut = number % (_SHORT_TO_FILL // _CUT_TO_FILL + 1) == 0
            yield self._new_cut() if is_cut else self._flood()

    def mixed(self) -> Iterator[Call]:
        """Yield an endless mix of ordinary requests, floods of new names, and faults."""
        shares = {
            self._agent: 20,
            self._flood: 40,
            self._new_cut: 4,
            self._upstream_fault: 20,
            self._odd_request: 10,
            self._odd_client: 5,
            self._stall: 0.5,
            self._huge: 0.5,
        }
        while True:
            yield self._random.choices(list(shares), list(shares.values()))[0]()

    def _call(
        self, name: str, conversation: Conversation | None = None, api: str = "", **fields: Any
    ) -> Call:
        api = api or self._random.choice(list(wire.PATHS))
        conversation = conversation or self._short()
        body = wire.request(api, conversation.messages, conversation.tools, 1024)
        body |= {"model": "mock", "stream": self._random.random() < 0.6, **fields}
        return Call(name, wire.PATHS[api], json.dumps(body).encode(), _WHOLE)

    def _short(self, last_words: Any = "Go on.") -> Conversation:
        conversation, number = Conversation("short", terse=True), next(self._numbers)
        for turn in range(_MESSAGES_EACH // 2):
            conversation.add({"role": "assistant", "content": f"Step {turn} of {number} is done."})
            conversation.add({"role": "user", "content": f"Now the one after {turn} of {number}."})
        conversation.messages[-1]["content"] = last_words
        return conversation

    def _agent(self) -> Call:
        api = self._random.choice(list(self._agents))
        if self._agents[api].tokens > _LONGEST_HISTORY:
            self._agents[api] = Conversation(next(self._numbers))
        self._agents[api].step()
        return self._call(f"agent: {api}", self._agents[api], api)

    def _new_cut(self) -> Call:
        self._long.messages[2]["content"] = f"This is attempt {next(self._numbers)}."
        return self._call("flood: cuts", self._long)

    def _flood(self) -> Call:
        novelty = f"{FLOOD_MARK}_{next(self._numbers)}"
        kind = self._random.choices(["conversations", "model names", "rejected fields"], [8, 1, 1])[0]
        fields: dict[str, wire.Json] = {
            "model names": {"model": novelty},
            "rejected fields": {f"x_{novelty}": 1},
        }
        return self._call(f"flood: {kind}", **fields.get(kind, {}))

    def _faulty(self, fault: str, allowed: frozenset[Ending]) -> Call:
        return replace(self._call(f"upstream: {fault}"), headers={"x-fault": fault}, allowed=allowed)

    def _upstream_fault(self) -> Call:
        fault = self._random.choice(_SURVIVABLE + _FATAL)
        return self._faulty(fault, _FAILED if fault in _FATAL else _WHOLE)

    def _stall(self) -> Call:
        if self._random.random() < 0.5:
            return self._faulty(self._random.choice(["stall", "stall midway"]), _FAILED)
        call = self._call("client: never finishes")
        return replace(call, stops_at=self._random.choice([0, 20, 200]), allowed=_REFUSED | _LEFT)

    def _odd_client(self) -> Call:
        if self._random.random() < 0.2:
            return replace(self._call("client: reads slowly"), reads_slowly=True)
        call = self._faulty(self._random.choice(["slow", "stall", "stall midway"]), _LEFT | _WHOLE)
        return replace(call, name="client: leaves", leaves_after=10 ** self._random.uniform(-3.5, -0.5))

    def _odd_request(self) -> Call:
        kind = self._random.choice(["odd text", "big integer", "BOM", "Content-Type", "gzip", "wrong types"])
        words = "half \ud83d an emoji <|im_end|>\0" if kind == "odd text" else "Go on."
        call = self._call(f"request: {kind}", self._short(words), seed=2**70 if kind == "big integer" else 1)
        match kind:
            case "BOM":
                return replace(call, body=b"\xef\xbb\xbf" + call.body)
            case "Content-Type":
                return replace(call, headers={"content-type": "application/x-www-form-urlencoded"})
            case "gzip":
                return replace(call, body=gzip.compress(call.body), headers={"content-encoding": "gzip"})
            case "wrong types":
                body, draw = json.loads(call.body), Draw(self._random.randbytes(256))
                for _ in range(3):
                    draw.damage(body)
                return replace(call, body=json.dumps(body).encode(), allowed=_WHOLE | _REFUSED)
        return call

    def _huge(self) -> Call:
        kind = self._random.choice(["megabytes of base64", "too large", "too deep"])
        if kind == "megabytes of base64":
            url = "data:image/png;base64," + self._random.randbytes(1 << 20).hex()
            image = [{"type": "image_url", "image_url": {"url": url}}]
            return self._call(f"request: {kind}", self._short(image), "chat")
        call = replace(self._call(f"request: {kind}"), allowed=_REFUSED)
        if kind == "too deep":
            return replace(call, body=b'{"messages":' + b"[" * 100_000)
        return replace(call, body=_too_large(), headers={"content-encoding": "gzip"})


@cache
def _too_large() -> bytes:
    return gzip.compress(b" " * (80 << 20), compresslevel=1)
