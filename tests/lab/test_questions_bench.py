"""The questions benchmark finds an answer only in a prompt that holds it."""

import json

import pytest

from lab.bench.questions import main
from lab.cache import LabError


def chat_file(folder, *questions):
    messages = []
    for day in range(20):
        messages += [
            {"role": "user", "content": f"What was the weather on day {day}?"},
            {
                "role": "assistant",
                "content": f"Day {day} had\n{day + 100} mm of rain. " + "It was wet. " * 40,
            },
        ]
    asked = [{"question": question, "evidence": [evidence]} for question, evidence in questions]
    path = folder / "questions.json"
    path.write_text(json.dumps([{"name": "rain", "messages": messages, "questions": asked}]))
    return str(path)


def test_a_sliding_window_holds_only_the_recent_answer(tmp_path, capsys):
    path = chat_file(tmp_path, ("And on day 3?", "had 103 mm"), ("And on day 19?", "had 119 mm"))

    main([path, "--window", "2048", "--run", "sliding", "none", "--misses"])

    printed = capsys.readouterr()
    assert "| sliding window | 0 | 0.500 | 0.500 |\n| no proxy | 2 | 0.000 | 0.000 |" in printed.out
    assert "missed in rain: And on day 3?" in printed.err


@pytest.mark.parametrize("question", [("And on day 3?", "had 7 mm"), ("Was it 103 mm?", "103 mm")])
def test_evidence_that_would_decide_the_score_by_itself_is_refused(tmp_path, question):
    with pytest.raises(LabError, match="evidence must be in the chat"):
        main([chat_file(tmp_path, question)])
