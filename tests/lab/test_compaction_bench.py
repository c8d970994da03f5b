"""The compaction benchmark measures what it says it does."""

import json
import re
from itertools import pairwise
from xml.etree import ElementTree

import pytest

from lab.bench.compaction import main
from lab.bench.compaction.baselines import MASK, Baseline
from lab.bench.compaction.replay import judge, script
from lab.bench.compaction.tap import Prompt, real_model, tapping
from lab.bench.compaction.transcripts import Transcript, with_longer_system_prompt, with_output_as_user
from lab.cache import LabError

WINDOW = 2048


def recording(steps):
    """Return a transcript in which each step reads the file that the previous result named."""
    messages = [{"role": "user", "content": "Follow the trail."}]
    for step in range(steps):
        function = {"name": "read", "arguments": json.dumps({"path": f"trail/{step}.txt"})}
        messages += [
            {"role": "assistant", "tool_calls": [{"id": "c", "type": "function", "function": function}]},
            {"role": "tool", "tool_call_id": "c", "content": "walk on, " * 70 + f"to trail/{step + 1}.txt"},
        ]
    return Transcript("trail.json", messages, tools=[])


@pytest.fixture(scope="module")
def model():
    with real_model("qwen3_8", WINDOW) as model:
        yield model


def test_the_tap_counts_caches_and_refuses_as_the_server_does(model):
    fitting, longer, overflowing = ({"messages": recording(n).messages, "max_tokens": 1} for n in (2, 3, 12))
    with tapping(model) as tap:
        first, second, refusal = (tap.complete(request).json() for request in (fitting, longer, overflowing))

    def real(request):
        return model.client.post("/v1/chat/completions", json=request).json()

    assert first["usage"]["prompt_tokens"] == real(fitting)["usage"]["prompt_tokens"]
    assert second["usage"]["prompt_tokens_details"] == pytest.approx(
        real(longer)["usage"]["prompt_tokens_details"], abs=2
    )
    assert refusal == real(overflowing)


def test_a_turn_has_needs_only_once_its_history_does_not_fit(model):
    turns = script(recording(12), recording(12), model, cap=None).turns

    assert turns[1].needs is None
    assert turns[-1].needs.names == ["trail/11.txt"]


def test_a_turn_is_judged_on_the_prompt_that_arrived(model):
    needs = script(recording(12), recording(12), model, cap=None).turns[-1].needs
    only_the_task = Prompt(recording(0).messages, "Follow the trail.", tokens=1600, room=448)

    answered, failed = judge(needs, only_the_task, WINDOW), judge(needs, None, WINDOW)

    assert (answered.cramped, answered.met) == (
        True,
        {"ask": [1], "recent": [0], "recall": [0], "newest": [0]},
    )
    assert (failed.tokens, failed.cramped, failed.met["ask"]) == (None, False, [0])


@pytest.mark.parametrize("name", ["sliding", "masking"])
def test_a_baseline_fits_keeps_the_task_and_cuts_seldom(model, name):
    messages, limit = recording(16).messages, 2500
    baseline = Baseline(name, limit, model.count)

    sent = [baseline.fit({"messages": messages[:end]})["messages"] for end in range(3, len(messages) + 1, 2)]

    assert max(model.count({"messages": each}) for each in sent) <= limit
    assert (sent[-1][0], sent[-1][1]["role"], sent[-1][-1]) == (messages[0], "assistant", messages[-1])
    assert 0 < sum(after[: len(before)] != before for before, after in pairwise(sent)) <= len(sent) / 3
    assert any(message.get("content") == MASK for message in sent[-1]) == (name == "masking")


def test_output_can_come_back_as_user_messages():
    _, call, output = with_output_as_user(recording(1)).messages

    assert call == {"role": "assistant", "content": "```read\ntrail/0.txt\n```"}
    assert output == {"role": "user", "content": recording(1).messages[-1]["content"]}


def test_the_system_prompt_grows_by_the_size_asked_for(model):
    def count(text):
        return len(model.tokenize(text))

    once = with_longer_system_prompt(recording(1), 4000, count)
    system, *rest = with_longer_system_prompt(once, 4000, count).messages

    assert count(system["content"]) == pytest.approx(8000, rel=0.02)
    assert rest == recording(1).messages


def test_contenders_run_apart_and_are_reported_together(tmp_path):
    folder, out = tmp_path / "transcripts", tmp_path / "out"
    folder.mkdir()
    (folder / "trail.json").write_text(json.dumps({"messages": recording(12).messages}))
    options = [str(folder), "--window", str(WINDOW), "--out", str(out)]

    main([*options, "--run", "none"])
    main([*options, "--run", "elbowroom"])

    rows = [line.strip("| ").split(" | ") for line in (out / "table.md").read_text().splitlines()[-2:]]
    failed = {title: int(failed) for title, _, failed, *_ in rows}
    assert failed["Elbowroom"] == 0 < failed["no proxy"]
    assert len(ElementTree.parse(out / "prompts.svg").findall(".//{*}polyline")) == 2
    with pytest.raises(LabError, match="was measured with"):
        main([*options, "--cap", "100", "--run"])


def test_held_out_transcripts_are_reported_apart(tmp_path, capsys):
    folder = tmp_path / "transcripts"
    folder.mkdir()
    for steps in (2, 3):
        (folder / f"{steps}.json").write_text(json.dumps({"messages": recording(steps).messages}))
    options = [str(folder), "--window", str(WINDOW), "--out", str(tmp_path / "out"), "--run", "sliding"]

    main([*options, "--held-out", "2.json"])

    assert re.findall(r"sliding window \| (\d+)", capsys.readouterr().out) == ["5", "3", "2"]
    with pytest.raises(LabError, match=r"not 4\.json"):
        main([*options, "--held-out", "4.json"])
