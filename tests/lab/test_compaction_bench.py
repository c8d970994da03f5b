"""The compaction benchmark measures what it says it does."""

import json
from xml.etree import ElementTree

import httpx
import pytest

from lab.bench.compaction import main
from lab.bench.compaction.replay import Needs, judge, script
from lab.bench.compaction.tap import Model, Prompt, tapping
from lab.bench.compaction.transcripts import Transcript, with_longer_system_prompt, with_output_as_user
from lab.cache import LabError
from lab.llama import llama_server

WINDOW = 2048


def recording(steps):
    """Each step reads the file that the previous step's result named."""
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
    with (
        llama_server("noise", "qwen3_8", "-c", str(WINDOW), "-np", "1") as server,
        httpx.Client(base_url=server.url, trust_env=False) as client,
    ):
        yield Model(client)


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
    turns = script(recording(12), model, cap=None).turns

    assert turns[1].needs is None
    assert turns[-1].needs.names == ["trail/11.txt"]


def test_a_turn_is_judged_on_the_prompt_that_arrived():
    needs = Needs(task="Fix it.", newest="Tests pass.", names=["a/kept.py", "a/lost.py"])

    answered = judge(needs, Prompt("Fix it. a/kept.py", tokens=1600, room=448), WINDOW)
    failed = judge(needs, None, WINDOW)

    assert (answered.cramped, answered.task, answered.newest) == (True, True, False)
    assert answered.missed == ["a/lost.py"]
    assert (failed.tokens, failed.cramped, failed.task, failed.missed) == (None, False, False, needs.names)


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
