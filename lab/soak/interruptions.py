"""Interrupts replies on real llama-servers in every way, and checks each reply against its script.

Agents ask for long replies in all three APIs, streamed and not, from servers whose shared cache holds only
some of them, so replies are paused. Meanwhile other clients hang up, and a server is killed and started again
every so often.
"""

import argparse
import http.client
import itertools
import json
import random
import re
import signal
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, field

import anthropic
import openai

from lab import sdk
from lab.markup import MARKUPS
from lab.processes import elbowroom, free_port
from lab.puppet import Puppet, prepare, puppet
from lab.soak.scripted import Model, Task

_WINDOW = 4096
_PROMPT_WORDS = (300, 900)
_REPLY_WORDS = (300, 700)


@dataclass
class _Run:
    template: str
    flags: list[str]
    rng: random.Random
    numbers: Iterator[int] = field(default_factory=itertools.count)
    counts: Counter[str] = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)
    is_over: threading.Event = field(default_factory=threading.Event)
    are_agents_done: threading.Event = field(default_factory=threading.Event)
    servers: dict[int, Puppet] = field(default_factory=dict)
    """The servers that are running, by their port."""

    def serve(self, port: int) -> None:
        """Start the server again whenever it has been killed."""
        while not self.are_agents_done.is_set():
            with puppet(
                Model(self.template), self.template, "-c", str(_WINDOW), *self.flags, port=port
            ) as server:
                self.servers[port] = server
                while server.process.poll() is None and not self.are_agents_done.wait(0.1):
                    pass
                self.servers.pop(port, None)
                self.counts.update({"tokens written": server.tokens_written()})

    def kill(self, every: float) -> None:
        while every and not self.is_over.wait(every):
            if servers := list(self.servers.values()):
                self.rng.choice(servers).process.send_signal(
                    self.rng.choice((signal.SIGKILL, signal.SIGTERM))
                )
                self.counts["kills"] += 1

    def hang_up(self, port: int, every: float) -> None:
        """Keep sending requests and hanging up, anywhere from the queue to the middle of the reply."""
        while every and not self.is_over.wait(every):
            messages = sdk.chat_messages(self._task()[1])
            body = {"model": "m", "messages": messages, "stream": self.rng.random() < 0.5}
            with closing(http.client.HTTPConnection("127.0.0.1", port)) as link, suppress(OSError):
                link.request("POST", "/v1/chat/completions", json.dumps(body))
                time.sleep(self.rng.choice((0.05, 0.5, 3)) * self.rng.random())
            self.counts["hang-ups"] += 1

    def work(self, url: str) -> None:
        while not self.is_over.is_set():
            (task, question), (api, stream) = self._task(), self.rng.choice(sdk.WAYS)
            try:
                answer = sdk.ask(url, api, question, stream=stream)
                fault = task.fault_in(answer, self.template)
                self.counts["tokens in replies"] += answer.usage.written if answer.usage else 0
            except (openai.OpenAIError, anthropic.AnthropicError, sdk.InconsistentStream) as error:
                fault = repr(error)
            self.counts["replies"] += 1
            if fault:
                self.faults.append(f"task {task.number}, {api}{', streamed' * stream}: {fault}")

    def _task(self) -> tuple[Task, sdk.Question]:
        task = Task(next(self.numbers), self.rng.randint(*_REPLY_WORDS))
        return task, task.question(self.rng.randint(*_PROMPT_WORDS))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="lab soak interruptions", description=__doc__)
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--template", choices=MARKUPS, default="qwen3_8")
    parser.add_argument("--servers", type=int, default=2)
    parser.add_argument("--agents", type=int, default=6)
    parser.add_argument("--kill-every", type=float, default=30, help="in seconds, or 0 for never")
    parser.add_argument("--hang-up-every", type=float, default=3, help="in seconds, or 0 for never")
    parser.add_argument("--seed", type=int, default=0)
    return parser


def main(argv: list[str]) -> int:
    args, flags = _parser().parse_known_args(argv)  # Any other flags go to llama-server.
    prepare(args.template)
    run = _Run(args.template, flags, random.Random(args.seed))
    ports = [free_port() for _ in range(args.servers)]
    with ThreadPoolExecutor(args.servers + args.agents + 2) as threads:
        try:
            serving = [threads.submit(run.serve, port) for port in ports]
            while len(run.servers) < len(ports) and not any(each.done() for each in serving):
                time.sleep(0.1)
            with elbowroom("--upstream", ",".join(f"http://127.0.0.1:{port}" for port in ports)) as proxy:
                work = [threads.submit(run.work, proxy.url) for _ in range(args.agents)]
                work += [
                    threads.submit(run.kill, args.kill_every),
                    threads.submit(run.hang_up, proxy.port, args.hang_up_every),
                ]
                time.sleep(args.seconds)
                run.is_over.set()
                for each in work:
                    each.result()
                log = proxy.log()
        finally:
            run.is_over.set()
            run.are_agents_done.set()
    for each in serving:
        each.result()
    return _report(run, log)


def _report(run: _Run, log: str) -> int:
    """Print what happened in the run, and return the exit code."""
    causes = Counter(re.findall(r"\w+", " ".join(re.findall(r" after=(\S+)", log))))
    faults = list(run.faults)
    if "Traceback" in log:
        faults.append("the proxy logged an internal error")
    print(", ".join(f"{count} {name}" for name, count in run.counts.items()))
    print("attempts after:", ", ".join(f"{count} {cause}" for cause, count in causes.items()) or "nothing")
    print("mendings:", len(re.findall(r"mend:", log)))
    print(*faults, f"{len(faults)} faults", sep="\n")
    return int(bool(faults))
