"""A model that knows only its prompt gets the text of the files that it needs."""

import json
import random
import re
from itertools import pairwise

import pytest

from proxy.compactor.fetches import repeats_hidden_call
from proxy.compactor.overwrites import danger
from proxy.dialects import CHAT, DIALECTS
from proxy.history.repair import pair_calls
from tests.agents import (
    Offline,
    assistant,
    call,
    calling,
    code,
    prose,
    request_of,
    result,
    step,
    text_of,
    user,
    work,
)

every_dialect = pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: dialect.name)
PAGE = re.compile(r"lines (\d+)-(\d+) of (\S+) are left out here\. At most (\d+) lines")
TEXT = code(random.Random(1), 100)
STUBS = [
    "File unchanged since last read. See above.",
    '{"status": "same", "ok": true}',
    "同上",
    "Error: read twice",
]


def source(number, lines):
    return code(random.Random(number), lines)


def read(number, path, text, **more):
    return step(number, "read", {"path": path} | more, text)


async def read_until_all_are_seen(proxy, files, history, *, pick=0, stubs=False, dialect=CHAT):
    """The prompts of a model that reads a file which it can't see whole, for as long as there is one."""
    prompts, done = [], []
    for turn in range(len(files) + 5):
        prompts.append(await proxy.send(history, dialect))
        missing = [path for path, text in files.items() if text not in text_of(prompts[-1].request)]
        if not missing:
            break
        path = missing[pick]
        history += read(1000 + turn, path, STUBS[0] if stubs and path in done else files[path])
        history[-2]["content"] = f"So far I know that limit {turn} is the one that counts."
        done.append(path)
    return prompts


@pytest.mark.parametrize(
    ("path", "is_repeat"),
    [("src/cart/index.ts", True), ("/home/shop/src/cart/index.ts", True), ("src/login/index.ts", False)],
)
async def test_a_file_of_the_same_name_in_another_folder_costs_no_planning(path, is_repeat):
    history = [user("Look around."), *read(1000, "src/cart/index.ts", TEXT), *work(60)]
    cut = (await Offline(8192).send(history)).cut
    timeline = request_of(history + read(1001, path, TEXT)).timeline
    assert repeats_hidden_call(timeline, cut) == is_repeat


@pytest.mark.parametrize("stubs", [False, True])
@pytest.mark.parametrize("pick", [0, -1])
@pytest.mark.parametrize("earlier", [0, 30])
@pytest.mark.parametrize(("count", "lines"), [(2, 300), (3, 190), (5, 115), (8, 68)])
async def test_files_that_fit_together_cost_at_most_two_turns(count, lines, earlier, pick, stubs):
    files = {f"src/zone{number}.py": source(number, lines) for number in range(count)}
    history = [
        user("Hello."),
        *work(earlier),
        assistant("Yes?"),
        user("Do all of the modules for zones agree?"),
    ]
    proxy = Offline(8192, can_continue=True)
    prompts = await read_until_all_are_seen(proxy, files, history, pick=pick, stubs=stubs)
    assert len(prompts) <= count + 1 + 2
    assert prompts[-1].budget.trigger < prompts[-1].count.tokens <= 8192 - 256

    later = await proxy.send(history + step(2000, "bash", {"command": "ls"}, "a.py"))
    assert all(text in text_of(later.request) for text in files.values())


async def test_files_that_the_user_names_cost_no_turn():
    files = {f"src/zone{number}.py": source(number, 200) for number in range(3)}
    history = [user("Do zone0.py, zone1.py and zone2.py agree?")]
    assert len(await read_until_all_are_seen(Offline(8192, can_continue=True), files, history)) == 4


async def test_the_reserve_is_not_lent_where_a_reply_cannot_be_continued():
    files = {f"src/zone{number}.py": source(number, 200) for number in range(3)}
    prompts = await read_until_all_are_seen(Offline(8192), files, [user("Do they agree?")])
    assert max(prompt.count.tokens for prompt in prompts) <= 6144


@every_dialect
async def test_where_files_cannot_fit_the_model_is_told_and_keeps_its_notes(dialect):
    files = {f"src/zone{number}.py": source(number, 300) for number in range(3)}
    proxy = Offline(8192, can_continue=True)
    prompts = await read_until_all_are_seen(proxy, files, [user("Do they agree?")], dialect=dialect)
    told = [
        prompt for prompt in prompts if "do not fit the context window together" in text_of(prompt.request)
    ]
    assert told[0] in prompts[4:6]
    assert any(change.startswith("unfit:") for change in told[0].cut.changes)
    assert all(f"limit {turn} is" in text_of(prompts[-1].request) for turn in range(1, len(prompts) - 1))


async def test_a_file_that_was_fetched_again_outlasts_later_reading():
    history = [
        user("Go."),
        *read(900, "a.py", TEXT),
        *work(20),
        *read(901, "a.py", TEXT),
        *work(40, first=20),
    ]
    prompts = await Offline(8192).follow(history)
    assert TEXT not in text_of(prompts[21].request)
    assert all(text_of(prompt.request).count(TEXT) == 1 for prompt in prompts[22:])


@every_dialect
@pytest.mark.parametrize("stub", STUBS)
@pytest.mark.parametrize(
    "made", [("read", {"path": "a.py"}), ("bash", {"command": "cat a.py"}), ("fetch", {"url": "a"})], ids=str
)
async def test_a_stub_never_points_at_nothing(made, stub, dialect):
    proxy, history = Offline(8192), [user("Go."), *step(900, *made, TEXT), *work(20)]
    assert TEXT not in text_of((await proxy.send(history, dialect)).request)
    history += step(901, *made, stub)
    for server in (proxy, Offline(8192)):
        seen = text_of((await server.send(history, dialect)).request)
        assert TEXT in seen
        assert stub in seen
    for count in range(5, 30, 5):
        seen = text_of((await proxy.send(history + work(count, first=20), dialect)).request)
        assert TEXT in seen or stub not in seen.split("\n")


async def test_a_stub_does_not_evict_the_read():
    history = [user("Fix a.py."), *read(900, "a.py", TEXT), *work(6), *read(901, "a.py", STUBS[1])]
    assert TEXT in text_of((await Offline(8192).follow(history + work(22, first=6)))[-1].request)


async def test_a_short_run_of_a_command_is_no_stub():
    runs = [step(number, "bash", {"command": "make"}, text) for number, text in ((900, TEXT), (901, "OK"))]
    assert TEXT not in text_of(
        (await Offline(8192).send([user("Go."), *runs[0], *work(20), *runs[1]])).request
    )


@pytest.mark.parametrize("lines", [20, 150, 330])
async def test_after_a_rewrite_the_old_text_does_not_outlive_the_new(lines):
    old, new = source(7, 25), source(8, lines)
    rewrite = step(901, "write", {"path": "a.py", "content": new}, "Written.")
    history = [user("Rewrite a.py."), *read(900, "a.py", old), *work(4), *rewrite, *work(40, first=4)]
    for prompt in (await Offline(8192).follow(history))[6:]:
        seen = text_of(prompt.request)
        assert old not in seen or json.dumps(new) in seen


@pytest.mark.parametrize(("lines", "fits"), [(100, True), (560, True), (900, False)])
async def test_a_file_that_is_to_be_replaced_comes_back_if_it_fits_and_then_stays(lines, fits):
    proxy = Offline(8192, can_continue=True)
    history = [user("Go."), *read(900, "/repo/a.py", source(0, lines)), *work(30)]
    write = ("write", json.dumps({"path": "a.py", "content": "x"}))
    before = await proxy.send(history)
    found = danger(before.uncut, before.cut, *write)
    after = await proxy.send(history, needed=found.paths, suffix=100)
    later = await proxy.send(history + step(901, "bash", {"command": "ls"}, "a.py"))
    assert found
    assert [not danger(prompt.uncut, prompt.cut, *write) for prompt in (after, later)] == [fits, fits]
    assert fits or after.cut == before.cut


def shown_as(form, lines, first=1):
    numbered = "\n".join(f"{number:6}\t{line}" for number, line in enumerate(lines, first))
    forms = {"plain": "\n".join(lines), "numbered": f"<file>\n<content>\n{numbered}\n</content>"}
    return forms.get(form) or json.dumps({"content": numbered.replace("\t", "|")})


@pytest.mark.parametrize("form", ["plain", "numbered", "json"])
async def test_a_model_that_follows_the_markers_sees_every_line_of_a_large_file(form):
    lines = [f"limit_{number} = compute({number})" for number in range(1, 1801)]
    proxy, history = (
        Offline(8192),
        [user("Go."), *work(9), *read(900, "a.py", shown_as(form, lines[99:], 100), offset=100)],
    )
    seen = text_of((await proxy.send(history)).request)
    first, last, path, most = (int(each) if each.isdecimal() else each for each in PAGE.search(seen).groups())
    assert path == "a.py"
    assert [number for number in range(100, 1801) if lines[number - 1] not in seen] == [
        *range(first, last + 1)
    ]
    assert f"limit_{first} " not in seen
    assert most > 150
    for start in range(first, last + 1, most):
        page = shown_as(form, lines[start - 1 : start - 1 + most], start)
        history += read(1000 + start, "a.py", page, offset=start, limit=most)
        assert (await proxy.send(history)).request.body["messages"][-1]["content"] == page


@pytest.mark.parametrize("again", [None, STUBS[0]], ids=["text", "stub"])
async def test_the_same_read_again_turns_the_page(again):
    lines = [f"limit_{number} = compute({number})" for number in range(1200)]
    proxy, history, unseen, advice = Offline(8192), [user("Go.")], set(lines), []
    for number in range(5):
        history += read(number, "a.py", again if number and again else "\n".join(lines))
        prompt = await proxy.send(history)
        assert (await proxy.send(history)).request.body == prompt.request.body
        advice.append(PAGE.findall(text_of(prompt.request)))
        unseen -= set(text_of(prompt.request).split("\n"))
    assert not unseen
    assert all(before != after for before, after in pairwise(advice))


async def test_the_newest_read_is_shortened_after_every_stale_thing():
    rng, text = random.Random(0), source(0, 430)
    history = [
        user(f"<system-reminder>\nThese skills are available: {prose(rng, 900)}\n</system-reminder>\nHi.")
    ]
    history += [assistant("Yes?"), user(f"This is the log:\n{code(rng, 150)}")]
    history += [*step(900, "task", {"prompt": "Look."}, prose(rng, 900)), assistant(prose(rng, 100))]
    history += [
        user("That is settled. Now tidy up the module for zones."),
        *work(3),
        *read(901, "a.py", text),
    ]
    assert text in text_of((await Offline(8192).send(history)).request)


@every_dialect
@pytest.mark.parametrize("count", [12, 60, 600])
async def test_a_step_with_more_results_than_fit_is_answered(count, dialect):
    texts = {f"c{number}": source(number, 60) for number in range(count)}
    calls = calling(*(call(id_, "read", {"path": f"{id_}.py"}) for id_ in texts), text="All of them.")
    prompt = await Offline(8192).send([user("Go."), calls, *map(result, texts, texts.values())], dialect)
    seen = text_of(prompt.request)
    assert prompt.count.tokens <= 6144
    assert pair_calls(prompt.request.history) is None
    assert sum(text in seen for text in texts.values()) >= 3
    assert all(f"{id_}.py" in seen for id_ in texts) or "more calls of this step left out" in seen


async def test_a_file_that_is_to_be_replaced_comes_before_the_newest_read():
    proxy, texts = Offline(8192, can_continue=True), [source(0, 400), source(1, 400)]
    history = [user("Go."), *read(0, "a.py", texts[0]), *read(1, "b.py", texts[1])]
    assert texts[0] not in text_of((await proxy.send(history)).request)
    assert texts[0] in text_of((await proxy.send(history, needed={"a.py"}, suffix=100)).request)
