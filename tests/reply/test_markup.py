"""Which text waits, because it may be a call that the server's parser missed."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.reply.markup import MarkupGate

NAMES = frozenset({"read", "write", "mcp__tracker__find"})
BARE = json.dumps({"name": "read", "arguments": {"path": "a.py"}})
QWEN = (
    "<function=write>\n<parameter=content>\nif x {\n}\n\nclass A, b.\n</parameter>\n</function>\n</tool_call>"
)
CALLS = {
    "Qwen": ("I will write it.\n\n", QWEN),
    "Qwen, with its tag": ("", f"<tool_call>\n{QWEN}"),
    "GLM": ("Reading now.", "read<arg_key>path</arg_key><arg_value>a.py</arg_value></tool_call>"),
    "Gemma": ("Look:", 'call:read{path:<|"|>a.py<|"|>}<tool_call|>'),
    "Mistral": ("", 'read[ARGS]{"path": "a.py"}'),
    "Mistral, a list": ("", f"[{BARE}]"),
    "gpt-oss": ("", 'commentary to=functions.read json{"path": "a.py"}'),
    "Llama": ("Sure.\n", '{"type": "function", "name": "read", "parameters": {}}'),
    "Llama, as Python": ("", '[read(path="a.py")]'),
    "JSON": ("", BARE),
    "JSON on many lines": ("", json.dumps(json.loads(BARE), indent=2)),
    "JSON in other tags": ("", f"<tools>\n{BARE}\n</tools>"),
    "a fence and nothing else": ("", f"```json\n{BARE}\n```"),
}
NO_CALLS = {
    "a fence after prose": f"It looks like this:\n\n```json\n{BARE}\n```",
    "a fence with tags": f"Like so:\n```\n{QWEN}\n```\n",
    "backticks": "Write `<function=read>{}</function>` for that, or `read[ARGS]{}`",
    "prose follows": f"{BARE}\n\nThat is the format of a request.",
    "prose follows tags": f"{QWEN}\nThat is the format.",
    "another name": '{"name": "Alice", "age": 7}',
    "a tag in a sentence": "A call starts with <function=read> and ends with </function>",
    "a tool's name": "Done.\nread the notes, then\nwrite",
    "HTML": "<p>One</p>\n<table><tr><td>2</td></tr></table>",
}


def fed(pieces):
    gate = MarkupGate(NAMES)
    return gate, "".join(map(gate.feed, pieces))


def split(text, data):
    cuts = sorted(data.draw(st.sets(st.integers(0, len(text)))))
    return [text[start:end] for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True)]


@pytest.mark.parametrize("name", CALLS)
@given(data=st.data())
def test_a_call_is_held_and_the_words_before_it_are_not(name, data):
    words, call = CALLS[name]
    gate, shown = fed(split(words + call, data))
    assert (shown, gate.held, gate.holds_call) == (words, call, True)


@pytest.mark.parametrize("name", NO_CALLS)
@given(data=st.data())
def test_other_text_is_no_call_and_none_of_it_is_lost(name, data):
    gate, shown = fed(split(NO_CALLS[name], data))
    assert (shown + gate.held, gate.holds_call) == (NO_CALLS[name], False)
    assert len(gate.held) <= len("write")


def test_only_a_call_with_a_closing_tag_and_no_opening_one_is_surely_meant():
    assert {name for name, said in CALLS.items() if fed(said)[0].lacks_opening_tag} == {
        "Qwen",
        "GLM",
        "Gemma",
    }


def test_ordinary_words_never_wait():
    gate, words = MarkupGate(NAMES), ["The", " totals", " are", " right", ",", " so", " read", " on", "!"]
    assert list(map(gate.feed, words)) == words


def test_with_no_tools_nothing_waits():
    assert MarkupGate().feed(BARE) == BARE
