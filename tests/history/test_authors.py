import random

import pytest

from proxy.history.authors import Source, read_pieces
from tests.agents import assistant, code, prose, request_of, step, user

COMMAND = assistant("Let me look.\n```bash\nls\n```")
LISTING = "src/a.py\nsrc/b.py\n" * 100
RAN = [COMMAND, user(LISTING)]


def sources(messages, **fields):
    """Of the pieces of the last message."""
    pieces = read_pieces(request_of({"messages": [user("Go."), *messages]} | fields).timeline)[-1]
    return [piece.source for piece in pieces if piece.position == pieces[-1].position]


@pytest.mark.parametrize(
    ("before", "text", "expected"),
    [
        ([COMMAND], LISTING, Source.OUTPUT),
        ([assistant("Done.")], "I ran this command:\n\nls\n\nAnd got this output:\n\na.py", Source.OUTPUT),
        ([assistant("```read\npath: a.py\n```")], LISTING, Source.OUTPUT),
        ([assistant("Looking.\nlist_files('src')")], LISTING, Source.OUTPUT),
        ([COMMAND], "<returncode>0</returncode>\n<output>ok</output>", Source.OUTPUT),
        ([assistant("Reading.")], "[read_file for 'a.py'] Result:\nx = 1", Source.OUTPUT),
        ([*RAN, COMMAND], "The file was created.", Source.UNSURE),
        ([*RAN, assistant("I am done.")], "Now the other folder.", Source.WORDS),
        ([COMMAND], "No, use the other folder instead.", Source.WORDS),
        ([COMMAND], "不要用 sudo。以后都用 apk。", Source.WORDS),
        ([COMMAND], "Exit code 1 again. Leave the migrations alone.", Source.WORDS),
        ([COMMAND], f"That gave me:\n{LISTING}", Source.WORDS),
        ([assistant("Try:\n```python\nprint(1)\n```")], LISTING, Source.WORDS),
        ([assistant("Which files?")], LISTING, Source.WORDS),
        (step(0, "bash", {"command": "ls"}, "a.py"), "Stop, that is the wrong folder.", Source.WORDS),
        (step(0, "lookup", {}, "Loading."), f"# Guide\n\n{prose(random.Random(0), 400)}", Source.RULES),
    ],
)
def test_who_wrote_a_users_message(before, text, expected):
    assert sources([*before, user(text)]) == [expected]


def test_an_agent_with_tools_sends_no_output_as_the_user():
    assert sources([COMMAND, user(f"Output:\n{LISTING}")], tools=[{"type": "function"}]) == [Source.WORDS]


def test_words_are_found_inside_a_result():
    result = f"{code(random.Random(0), 9)}\n<feedback>\nNot that file.\n</feedback>"
    assert sources(step(0, "read", {}, result)) == [Source.OUTPUT, Source.WORDS]


def test_people_may_repeat_themselves():
    again = [
        assistant("Done."),
        user("Now do the very same for the next invoice in the folder, and tell me its total."),
    ]
    pieces = read_pieces(request_of([user("Go."), *again * 5]).timeline)
    assert Source.BOILERPLATE not in {piece.source for step in pieces for piece in step}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("user/models.py:10: def name(self):", Source.OUTPUT),
        ("user = get_user(request)", Source.OUTPUT),
        ("User not found.", Source.OUTPUT),
        ("Human-readable sizes are on.", Source.OUTPUT),
        ("The user doesn't want to proceed. They said: use uv.", Source.WORDS),
        ("User has answered your questions: no.", Source.WORDS),
    ],
)
def test_a_result_is_the_users_only_if_it_reports_what_they_said(text, expected):
    assert sources(step(0, "bash", {"command": "run"}, text)) == [expected]
