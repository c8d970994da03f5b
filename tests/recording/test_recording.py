"""What `--record` keeps, whom it shows it to, and what happens when the disk fails."""

import asyncio
import errno
import json
import os
import re
import shlex
import sys
import threading

import pytest

from proxy.commands.cli import main
from proxy.commands.page_link import page_link
from proxy.errors import SettingsError
from proxy.recording import page_secret, recorder
from proxy.recording.folder import Folder, conversations_in
from proxy.recording.reading import entries
from proxy.recording.redaction import without_keys
from proxy.settings import Settings
from tests.support import acts
from tests.support.acts import Gate
from tests.support.proxy import eventually, soon
from tests.support.wires import CHAT, CHAT_STREAM, TEXT, Said, assistant, user, words


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "record"


@pytest.fixture
def explain(capsys):
    async def explain(*args):
        assert await asyncio.to_thread(main, ["explain", *map(str, args)]) == 0
        return capsys.readouterr().out

    return explain


async def shown(proxy, turn, conversation=1, headers=None):
    """Ask the page for a turn, by default as the folder's owner. This also waits until all is written."""
    await eventually(lambda: proxy.is_at_rest)
    if headers is None and (folder := proxy.server.settings.record):
        headers = {"x-elbowroom-secret": page_secret.read(folder) or ""}
    return await proxy.get(f"/elbowroom/turns/{conversation}/{turn}.json", headers)


def files(folder):
    return sorted(folder.glob("*/*.jsonl"))


def text_in(folder):
    return "".join(path.read_text() for path in files(folder))


async def test_each_turn_comes_back_as_it_was_sent_and_forwarded(wire, serve, upstream, folder):
    upstream.listed_window = 4096
    proxy, steps = await serve(record=folder), range(1, 30, 4)
    upstream.usually = acts.reply(thinking="Hm.", calls=[("read", {"path": "a.py"})])
    for count in steps:
        await proxy.ask(wire, wire.work(count))
    await shown(proxy, 1)

    [conversation] = conversations_in(folder)
    for turn, (count, forwarded) in enumerate(zip(steps, upstream.asked, strict=True), 1):
        [entry] = entries(conversation, turn)
        assert json.dumps(entry.request) == json.dumps(wire.body(wire.work(count)))
        assert [attempt.body for attempt in entry.attempts] == [forwarded.json]
        assert entry.reply.text == TEXT and "Hm." in repr(entry.reply)
        assert [json.loads(call.arguments) for call in entry.reply.calls] == [{"path": "a.py"}]


async def test_the_pages_command_shows_the_results_that_the_model_got(
    whole, serve, upstream, folder, explain
):
    """By now the cut in force is some turns old, so a new cut of the same request would keep fewer."""
    upstream.as_llama(4096)
    proxy = await serve(record=folder / "with a space")
    for count in range(14, 22):
        await proxy.ask(whole, whole.work(count))
    turn, forwarded = (await shown(proxy, 8)).json(), upstream.asked[-1]
    got = re.findall(r"result (\d+) word", forwarded.prompt)
    command = shlex.split(turn["command"])[2:]
    text = await explain(*command)

    assert 4 < len(got) < 21
    assert re.findall(r"result (\d+) word", text.partition("What the model got")[2]) == got
    assert re.findall(r"result (\d+) word", json.dumps(turn["prompt"])) == got
    assert json.loads(await explain(*command, "--json")) == forwarded.json
    fates = {each["path"]: each["fate"] for each in turn["files"]}
    assert [path for path in fates if fates[path] != "gone"] == [f"src/file{step}.py" for step in got]
    assert len(fates) == 21 and "Files gone: src/file" in text


async def test_a_repair_does_not_shift_the_fates(serve, upstream, folder):
    upstream.as_llama(4096)
    proxy, history = await serve(record=folder), CHAT.work(25)
    del history[-3], history[4]  # two results, which the repair puts back
    refusal = (
        "An assistant message with 'tool_calls' must be followed by tool messages responding to each id."
    )
    upstream.will(acts.reject(refusal))
    await proxy.ask(CHAT, history)
    turn = (await shown(proxy, 1)).json()
    assert "repair:pairs" in turn["changes"] and turn["attempts"] == 2
    for message in turn["messages"]:
        if message["role"] == "tool":
            call_id = history[message["number"] - 1]["tool_call_id"]
            assert (call_id in upstream.asked[-1].prompt) == (message["fate"] != "gone")


async def test_a_turn_shows_the_line_that_the_client_has_changed(serve, folder, explain):
    proxy = await serve(record=folder)
    for turn in (1, 2):
        system = {"role": "system", "content": f"You are an agent.\nIt is 03:0{turn}.\nBe brief."}
        await proxy.ask(CHAT, [system, *CHAT.work(turn)])
    difference = {"where": "message 1", "before": "It is 03:01.", "after": "It is 03:02."}
    assert [(await shown(proxy, turn)).json()["difference"] for turn in (1, 2)] == [None, difference]
    assert "- It is 03:01.\n  + It is 03:02." in await explain(folder, "--turn", 2)


async def test_failed_interrupted_and_retried_requests_are_all_there(serve, upstream, folder, explain):
    proxy = await serve(record=folder, mend_replies=True)
    upstream.will(acts.reject("Slow down.", 429), acts.interrupted(gate := Gate()), acts.reply(""))
    await proxy.ask(CHAT_STREAM)
    async with proxy.http.stream("POST", CHAT.path, json=CHAT_STREAM.body()):
        await soon(gate.reached.wait())
    await eventually(lambda: proxy.is_at_rest)
    await proxy.ask(CHAT_STREAM)
    assert (await shown(proxy, 1)).json().items() >= {"requests": 3, "attempts": 2, "retry": "empty"}.items()

    assert re.findall(r"failed: \w+|an answer", await explain(folder)) == [
        "failed: upstream_error",
        "failed: client_left",
        "an answer",
    ]
    assert TEXT[:5] in (await explain(folder, "--turn", 1, "--request", 2)).partition("Its reply")[2]
    choices = [["--request", 1], ["--request", 2], ["--attempt", 1], []]
    sent = [json.loads(await explain(folder, "--turn", 1, "--json", *choice)) for choice in choices]
    assert sent == [request.json for request in upstream.asked]


async def test_a_long_conversation_is_stored_about_once(serve, upstream, folder):
    upstream.listed_window = 8192
    proxy = await serve(record=folder)
    for count in range(1, 61):
        await proxy.ask(CHAT, CHAT.work(count, size=600))
    await shown(proxy, 1)
    assert len(text_in(folder)) < 1.5 * len(json.dumps(CHAT.work(60, size=600)))


async def test_the_oldest_turns_go_and_the_rest_still_open(serve, folder):
    folder.mkdir()
    (mine := folder / "notes.txt").write_text("Mine.")
    proxy = await serve(record=folder, record_limit=1)
    for number in range(1, 21):
        await proxy.ask(CHAT, [user(f"{number} {words(20_000)}")])
        assert (await shown(proxy, 1, number)).status_code == 200
        assert sum(path.stat().st_blocks * 512 for path in folder.glob("2*/**/*")) <= 1 << 20
    statuses = [(await shown(proxy, 1, number)).status_code for number in range(1, 21)]
    assert statuses == sorted(statuses, reverse=True) and 8 <= statuses.count(200) <= 10
    assert mine.exists() and len(conversations_in(folder)) == statuses.count(200)


async def test_a_conversation_that_outgrows_the_limit_keeps_its_latest_turns(serve, folder, log):
    proxy = await serve(record=folder, record_limit=1)
    for count in range(1, 15):
        await proxy.ask(CHAT, CHAT.work(count, size=12_000))
        assert (await shown(proxy, count)).status_code == 200
        assert sum(path.stat().st_size for path in files(folder)) <= 1 << 20
    assert (await proxy.ask(CHAT, CHAT.work(20, size=12_000))).status_code == 200
    assert [(await shown(proxy, turn)).status_code for turn in (14, 15)] == [200, 404]
    assert "larger than record_limit" in log.warnings[-1]


async def test_only_the_owner_can_read_the_files_and_they_hold_no_key(serve, upstream, folder):
    keys = [
        "client-key-1",
        "upstream-key-2",
        "query-key-3",
        "own-key-4",
        "mcp-key-5",
        "url-key-6",
        "body-key-7",
    ]
    proxy = await serve(record=folder, client_keys={"coder": keys[0]}, api_key=keys[1])
    schema = {"type": "object", "properties": {"api_key": {"type": "string"}}}
    tools = [
        {"type": "mcp", "server_url": f"https://mcp.test/a?t={keys[5]}", "headers": {"X-Token": keys[4]}},
        {"type": "function", "function": {"name": "login", "parameters": schema}},
    ]
    upstream.will(acts.reply(f"It is {keys[1]}."))
    body = CHAT.body(
        [user(f"The environment: {' '.join(keys[:4])}")], tools=tools, metadata={"api_key": keys[6]}
    )
    headers = {"x-api-key": keys[0], "authorization": f"Bearer {keys[3]}", "x-other": "a header"}
    await proxy.post(f"{CHAT.path}?key={keys[2]}", body, headers)
    assert json.dumps(schema) in json.dumps(json.loads((await shown(proxy, 1, 1, headers)).json()["tools"]))

    assert not re.search(r"key-\d|a header", text_in(folder)) and "The environment" in text_in(folder)
    assert all(key in upstream.asked[-1].body.decode() for key in keys)
    assert {path.stat().st_mode & 0o077 for path in [folder, *folder.rglob("*")]} == {0}


async def test_a_key_sees_only_its_own_text(serve, folder):
    proxy = await serve(record=folder, client_keys="ann=anns-secret,bob=bobs-secret")
    ann, bob = ({"x-api-key": f"{name}s-secret"} for name in ("ann", "bob"))
    await proxy.post(f"/run/pi-1{CHAT.path}", CHAT.body([user("The aardvark.")]), ann)
    answers = [await shown(proxy, 1, 1, headers) for headers in (ann, bob, None)]
    assert [(each.status_code, "aardvark" in each.text) for each in answers] == [
        (200, True),
        (403, False),
        (401, False),
    ]
    for path in ("status.json", "report.json", "report/1.json"):
        assert "aardvark" not in (await proxy.get(f"/elbowroom/{path}", ann)).text


@pytest.mark.parametrize("host", ["127.0.0.1", "0.0.0.0"])
async def test_with_no_keys_only_the_folders_secret_opens_the_text(host, serve, folder, log):
    """The test's proxy listens on loopback, whatever its settings say."""
    proxy = await serve(record=folder, host=host, allowed_origins="*")
    await proxy.ask(CHAT, [user("The aardvark.")])
    file = folder / "page-secret"
    right = {"x-elbowroom-secret": (secret := file.read_text().strip())}
    wrong = [{"x-elbowroom-secret": guess} for guess in ("", secret[:-1], b"\xe9" * 32)]
    for headers in ({}, *wrong, right | {"origin": "https://page.test"}):
        answer = await shown(proxy, 1, 1, headers)
        assert answer.status_code == 403 and not re.search(f"aardvark|{secret}", answer.text)
    assert "aardvark" in (await shown(proxy, 1, 1, right)).text
    assert file.stat().st_mode & 0o077 == 0 and secret not in log.text + text_in(folder)
    file.unlink()
    assert [(await shown(proxy, 1, 1, headers)).status_code for headers in (right, {})] == [403, 403]


@pytest.mark.parametrize(
    ("text", "mode", "is_kept"), [("a" * 32, 0o600, True), ("a" * 32, 0o644, False), ("", 0o600, False)]
)
def test_a_secret_lasts_across_starts_unless_others_could_know_it(text, mode, is_kept, tmp_path):
    (file := tmp_path / "page-secret").write_text(text)
    file.chmod(mode)
    page_secret.ensure(tmp_path)
    assert page_secret.matches(tmp_path, text) == is_kept
    assert page_secret.read(tmp_path) and list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize("is_terminal", [True, False])
def test_the_link_holds_the_secret_only_on_a_terminal(is_terminal, tmp_path, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    page_secret.ensure(tmp_path)
    link = page_link("http://127.0.0.1:8787", Settings(record=tmp_path))
    assert (page_secret.read(tmp_path) in link) == is_terminal
    assert (str(tmp_path / "page-secret") in link) != is_terminal


async def test_a_full_disk_fails_no_request_and_damages_no_turn(serve, folder, log, monkeypatch):
    def half_written(descriptor, mode):
        os.write(descriptor, b'{"piece":')
        os.close(descriptor)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    proxy = await serve(record=folder)
    for turn in range(1, 6):
        with monkeypatch.context() as patch:
            if turn in (2, 3):
                patch.setattr(os, "fdopen", half_written)
            assert CHAT.text(await proxy.ask(CHAT, CHAT.work(turn))) == TEXT
            await shown(proxy, turn)
    assert [(await shown(proxy, turn)).status_code for turn in range(1, 6)] == [200, 404, 404, 200, 200]
    assert ["No space left" in warning for warning in log.warnings] == [True]
    assert all(json.loads(line) for line in text_in(folder).split("\n")[:-1])


async def test_a_disk_that_hangs_holds_up_no_request(serve, folder, log, monkeypatch):
    is_back = threading.Event()
    monkeypatch.setattr(Folder, "_list", lambda _: is_back.wait(30))
    monkeypatch.setattr(recorder, "_MOST_QUEUED_BYTES", 1)
    proxy = await serve(record=folder)
    answers = [await proxy.ask(CHAT, CHAT.work(turn)) for turn in (1, 2, 3)]
    await eventually(lambda: proxy.is_at_rest)
    is_back.set()
    assert [CHAT.text(answer) for answer in answers] == [TEXT] * 3
    assert ["too slow" in warning for warning in log.warnings] == [True]


async def test_a_recording_goes_on_after_its_files_are_deleted(serve, folder):
    proxy = await serve(record=folder)
    await proxy.ask(CHAT, CHAT.work(1))
    await shown(proxy, 1)
    files(folder)[0].unlink()
    await proxy.ask(CHAT, [*CHAT.work(1), assistant("Half a pair: \ud83d"), user("\x1b[2J")])
    assert (await shown(proxy, 2)).json()["prompt"][-2]["text"] == "Half a pair: \ud83d"


async def test_half_a_surrogate_pair_in_a_reply_or_a_fields_name_comes_back(serve, upstream, folder):
    said = Said("Half: \ud83d", calls=[("read\ud83d", {})])
    upstream.will(acts.answer(json.dumps(CHAT.reply(said)).encode()))
    proxy = await serve(record=folder)
    await proxy.post(CHAT.path, CHAT.body() | {"x\ud83d": 1})
    reply = (await shown(proxy, 1)).json()["reply"]
    assert (reply["text"], reply["calls"][0]["name"]) == ("Half: \ud83d", "read\ud83d")


async def test_nothing_is_recorded_unless_it_is_asked_for(serve):
    proxy = await serve()
    await proxy.ask(CHAT)
    assert (await shown(proxy, 1)).status_code == 404
    assert (await proxy.get("/elbowroom/status.json")).json()["recording"] is False


def test_a_folder_that_cannot_be_made_stops_the_start(tmp_path):
    (file := tmp_path / "file").touch()
    with pytest.raises(SettingsError, match="record: cannot make the folder"):
        Folder(file, 1 << 20)


@pytest.mark.parametrize("at", range(0, 48, 5))
def test_a_key_that_a_cut_or_a_pause_has_split_leaves_no_long_part(at):
    key = "sk-0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHI"
    saved = without_keys(f"KEY={key[:at]} [gap] {key[at:]} end", [key])
    assert not any(key[start : start + 12] in saved for start in range(len(key) - 11))
