"""The recording's format. Every release must open the sample in `version-1`, so never write that anew."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.commands.cli import main
from proxy.recording.file_format import Packer, Unpacker

SAMPLE = Path(__file__).with_name("version-1")
[FILE] = SAMPLE.glob("*/*.jsonl")

SCALARS = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.text()
    | st.sampled_from(["long " * 30, "\ud83d", "\\\udc00"])
)
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8
)
BODIES = st.dictionaries(st.sampled_from(["messages", "tools", "piece", "value"]), VALUES)


@pytest.fixture
def explain(capsys):
    def explain(*args, status=0):
        assert main(["explain", *map(str, args)]) == status
        return "".join(capsys.readouterr())

    return explain


def test_version_1_opens(explain):
    assert "failed: upstream_error  compact:2167>1174" in explain(SAMPLE)
    text = explain(SAMPLE, "--turn", 2)
    assert "of 18 messages, 8 whole, 0 shortened, 10 gone" in text
    assert "Files whole: src/file5.py, src/file6.py, src/file7.py\n" in text
    assert "line 23 of file 5" in text and "line 23 of file 4" not in text
    assert "- It is 03:01.\n  + It is 03:02." in text and text.endswith('read {"path":"src/last.py"}\n')
    body = json.loads(explain(SAMPLE, "--turn", 2, "--request", 1, "--json"))
    assert (body["model"], body["tool_choice"], len(body["messages"])) == ("qwen", "sometimes", 8)


@given(st.lists(st.tuples(BODIES, BODIES), max_size=4))
def test_any_bodies_come_back_as_they_were(pairs):
    turns = [{"turn": 1, "request": one, "attempts": [{"body": other, "cut": one}]} for one, other in pairs]
    packer = Packer()
    data = packer.header({}) + b"".join(packer.lines(turn, lambda value: value) for turn in turns)
    file = Unpacker(data.split(b"\n"))
    assert json.dumps([file.unpacked(turn) for turn in file.turns]) == json.dumps(turns)


def test_a_file_that_ends_in_the_middle_of_a_line_opens_up_to_there(explain, tmp_path):
    (torn := tmp_path / "torn.jsonl").write_bytes(FILE.read_bytes()[:-40])
    assert "Turn 2, " in (text := explain(torn, "--turn", 2)) and "failed: upstream_error" in text


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        (b'"elbowroom_recording":1', b'"elbowroom_recording":2', "version 2, which needs a newer Elbowroom"),
        (b'"elbowroom_recording"', b'"something_else"', "it is not a recording"),
        (b'{"piece":19,', b'{"piece":99,', "it is damaged"),
        (b'"api":"chat"', b'"api":[]', "it is damaged"),
    ],
)
def test_a_file_that_cannot_be_read_gets_a_clear_error(old, new, error, explain, tmp_path):
    (file := tmp_path / "other.jsonl").write_bytes(FILE.read_bytes().replace(old, new))
    assert error in explain(file, "--turn", 2, status=2)


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        (["--turn", 3], "it holds no turn 3"),
        (["--turn", 0], "invalid ordinal value"),
        (["--turn", 2, "--request", 3], "the last of turn 2 is 2"),
        (["--turn", 2, "--attempt", 2], "the last of this request is 1"),
        (["--json"], "needs --turn"),
        (["--window", "8k"], "takes no --window"),
    ],
)
def test_a_wrong_choice_gets_a_clear_error(flags, error, explain):
    assert error in explain(SAMPLE, *flags, status=2)
