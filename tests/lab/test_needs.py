"""Each need is met by the whole history, and missed by a prompt that lacks its message."""

import json

import pytest

from lab.bench.compaction.matching import Forwarded
from lab.bench.compaction.needs import needs_by_turn, typed
from lab.bench.compaction.transcripts import Transcript

OPTIONS = " ".join(f"Option {n} would keep {n * 7} entries in the cache." for n in range(5))
CODE = "def limit(size, entries):\n    return min(size, len(entries)) if entries else default(of, it)"


def user(text):
    return {"role": "user", "content": text}


def call(name, **arguments):
    return {
        "role": "assistant",
        "tool_calls": [{"function": {"name": name, "arguments": json.dumps(arguments)}}],
    }


def result(text):
    return {"role": "tool", "content": text}


HISTORY = {
    "words": user("Never touch the vendor folder, and speed up the cache."),
    "referent": {"role": "assistant", "content": OPTIONS},
    "ask": user("2<system-reminder>Be brief.</system-reminder>"),
    "plan": call("todowrite", todos=[{"content": "Bound the cache", "status": "pending"}]),
    "planned": result("2 is not the user's answer here"),
    "reading": call("read", path="cache.py"),
    "edit": result("\n".join(f"{number:6}\t{line}" for number, line in enumerate(CODE.split("\n"), 1))),
}


def last_needs(*messages):
    return list(needs_by_turn(Transcript("", list(messages), tools=[]), window=4096))[-1]


@pytest.mark.parametrize(
    ("dropped", "missed"),
    [
        (None, []),
        ("edit", ["edit", "copy"]),
        *((need, [need, "recent"]) for need in ("referent", "plan")),
        *((need, [need]) for need in ("ask", "words")),
    ],
)
def test_a_need_is_missed_only_without_its_message(dropped, missed):
    needs = last_needs(*HISTORY.values(), call("edit", old_string=CODE, new_string="pass"))

    met = needs.met(Forwarded([message for name, message in HISTORY.items() if name != dropped]))

    assert met == {
        need: [need not in missed] for need in ("ask", "words", "referent", "plan", "recent", "edit", "copy")
    }


def test_a_finished_plan_and_an_edit_of_unseen_text_are_no_needs():
    finished = call("todowrite", todos=[{"content": "Bound the cache", "status": "completed"}])

    needs = last_needs(HISTORY["plan"], result("ok"), finished, result("ok"), call("edit", oldText=CODE))

    assert (needs.plan, needs.edits) == ([], [])


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("<task>Fix it</task><environment_details>cwd</environment_details>", "Fix it"),
        ("OBSERVATION: 3 passed", ""),
        ("Base directory for this skill: /skills\n# Rules", ""),
    ],
)
def test_only_what_a_person_wrote_counts_as_typed(content, words):
    assert typed(user(content)) == words
