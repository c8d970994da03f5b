"""Asks about a long chat, and scores how often the passage that answers is in the prompt.

For each question the whole chat is sent, and then the chat with the question as its newest message. So every
question meets a conversation that has already been cut, and none profits from an earlier question.

FILE is a JSON list of chats. Each has a `name`, chat `messages` that end with a reply, and `questions`. A
question has its text as `question`, and `evidence`: quotations from the chat, any one of which answers it.

The published figures use three chats. `pi` (42 questions) is the user's and the assistant's words in the pi
transcript. `mixed` (42) is the same of the claude-code transcripts and six conversations from tau-bench's
historical_trajectories/gpt-4o-airline.json, joined. `agent` (16) is one OpenHands run with its calls. The
search was tuned on `pi` and `agent`. The questions are model-labelled, and worded as by a user who doesn't
remember the exact words.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from lab.bench.compaction.contenders import TITLES, Send, isolate_peers, serving
from lab.bench.compaction.results import ratio, table
from lab.bench.compaction.tap import Prompt, real_model, tapping
from lab.bench.compaction.transcripts import Json, text_of
from lab.cache import LabError


class Question(BaseModel):
    question: str
    evidence: list[str] = Field(min_length=1)

    def is_answered_by(self, text: str) -> bool:
        """White space is ignored, so that an excerpt may wrap its lines anew."""
        words = "".join(text.split())
        return any("".join(quotation.split()) in words for quotation in self.evidence)


class Chat(BaseModel):
    name: str
    messages: list[Json] = Field(min_length=2)
    questions: list[Question]


def main(argv: list[str]) -> int:
    args = _parser().parse_args(argv)
    chats = read(args.file, args.only)
    isolate_peers(args.run, args.template, "bench", "questions", *argv)
    rows = {}
    with real_model(args.template, args.window) as model:
        for chat in chats:
            size = model.count({"messages": chat.messages[:-1]})
            print(f"{chat.name}: {size} tokens, {len(chat.questions)} questions", file=sys.stderr)
        for contender in args.run:
            with tapping(model) as tap, serving(contender, tap) as conversation:
                found = {}
                for chat in chats:
                    prompts = [ask(chat, question, conversation()) for question in chat.questions]
                    found[chat.name] = list(_judge(chat, prompts, args.misses))
            rows[TITLES[contender]] = _scores(found)
    print(f"Window {args.window}, {sum(len(chat.questions) for chat in chats)} questions\n\n{table(rows)}")
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="lab bench questions", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("file", type=Path, metavar="FILE")
    add("--only", nargs="+", default=[], metavar="CHAT", help="the names of some of the chats")
    add("--window", type=int, default=8192, help="in tokens (default 8192)")
    add("--template", default="qwen3_8", help="the chat template (default qwen3_8)")
    add(
        "--run",
        nargs="+",
        choices=TITLES,
        default=["elbowroom"],
        metavar="CONTENDER",
        help=f"any of {', '.join(TITLES)} (default elbowroom)",
    )
    add("--misses", action="store_true", help="list the questions whose answer was not in the prompt")
    return parser


def read(path: Path, only: list[str]) -> list[Chat]:
    try:
        chats = TypeAdapter(list[Chat]).validate_json(path.read_bytes())
    except (OSError, ValidationError) as error:
        raise LabError(f"{path} is no list of chats with questions: {error}") from error
    if unknown := set(only) - {chat.name for chat in chats}:
        raise LabError(f"{path} has no chat called {min(unknown)}")
    for chat in chats:
        text = text_of(chat.messages)
        for question in chat.questions:
            if not question.is_answered_by(text) or question.is_answered_by(question.question):
                raise LabError(f"the evidence must be in the chat, and not in: {question.question}")
    return [chat for chat in chats if chat.name in only or not only]


def ask(chat: Chat, question: Question, send: Send) -> Prompt | None:
    send({"model": "test", "messages": chat.messages[:-1]})
    asked = {"role": "user", "content": question.question}
    return send({"model": "test", "messages": [*chat.messages, asked]})


def _judge(chat: Chat, prompts: list[Prompt | None], list_misses: bool) -> Iterator[bool | None]:
    """Whether each question's answer was in its prompt, or None where the turn failed."""
    for question, prompt in zip(chat.questions, prompts, strict=True):
        found = question.is_answered_by(prompt.text) if prompt else None
        if list_misses and not found:
            print(f"missed in {chat.name}: {question.question}", file=sys.stderr)
        yield found


def _scores(found: dict[str, list[bool | None]]) -> dict[str, str]:
    everything = [each for results in found.values() for each in results]
    columns = {"all": everything} | found
    shares = {name: ratio(results.count(True), len(results)) for name, results in columns.items()}
    return {"failed": str(everything.count(None))} | shares
