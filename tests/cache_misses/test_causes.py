"""The cause of a miss, against a made-up cache for which the truth is known."""

import asyncio
import random
from dataclasses import replace
from itertools import takewhile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.cache_misses import CacheWatch, Cause, Miss, Process, Shaping, Trace
from proxy.cache_misses.blame import LEAST_MISS, Evidence, ServerFacts, blame
from proxy.cache_misses.comparison import Change, Comparison
from proxy.cache_misses.trace import Moment
from tests.agents import Offline, assistant, prose, request_of, system, user, work

LLAMA = ServerFacts(has_cached=True, shows_restarts=True, slots=1)
STEADY = Evidence(5100, 0, Comparison(shared=5000, added=100), Moment(), Moment(), LLAMA)
CUT = Comparison(shared=3000, added=100, change=Change(Cause.CUT, 3200))
SPOKE = Comparison(shared=5000, added=100, settled=2000)
OTHERS = Moment(switches=2)


@pytest.mark.parametrize(
    ("facts", "named"),
    [
        ({"cached": 4990}, []),
        ({"cached": 4864, "server": ServerFacts(has_cached=True)}, []),  # a provider's blocks
        (
            {"server": ServerFacts(has_cached=True), "now": OTHERS},
            ["unknown:5000"],
        ),  # its cache may have expired
        ({"server": ServerFacts()}, []),  # it may always say 0
        ({"server": ServerFacts(), "comparison": CUT}, ["cut:2000"]),
        ({}, ["unknown:5000"]),
        ({"now": OTHERS}, ["other_agent:5000"]),
        ({"now": OTHERS, "server": replace(LLAMA, has_cached=False)}, ["unknown:5000"]),  # --no-cache-prompt
        ({"now": OTHERS, "cached": 4484}, ["unknown:516"]),  # a hybrid model's last checkpoint
        ({"now": OTHERS, "has_other_options": True}, ["unknown:5000"]),
        ({"has_other_options": True}, ["options:5000"]),
        ({"now": replace(OTHERS, sleeps=1)}, ["sleep:5000"]),
        ({"now": replace(OTHERS, sleeps=1, restarts=1)}, ["restart:5000"]),
        ({"now": replace(OTHERS, restarts=1, server="there")}, ["moved:5000"]),
        ({"comparison": CUT, "cached": 2900}, ["cut:2100"]),
        ({"comparison": CUT, "cached": 4990}, []),  # it was read between the turns
        ({"comparison": CUT, "cached": 4200}, ["cut:800"]),  # or some of it was
        ({"comparison": CUT}, ["cut:2000", "rewind:3000"]),
        ({"comparison": CUT, "now": OTHERS, "last_tokens": 13000}, ["cut:2000", "other_agent:3000"]),
        ({"comparison": replace(CUT, settled=0)}, ["cut:2000", "unknown:3000"]),
        (
            {"comparison": replace(CUT, shared=4000), "cached": 3000, "now": OTHERS},
            ["cut:1000", "unknown:1000"],
        ),
        ({"comparison": CUT, "now": OTHERS}, ["cut:2000", "unknown:3000"]),
        ({"comparison": CUT, "server": replace(LLAMA, slots=4)}, ["cut:2000", "unknown:3000"]),
        (
            {"comparison": replace(CUT, change=Change(Cause.MESSAGE, 3200, 7)), "cached": 3000},
            ["message@7:2000"],
        ),
        (
            {"comparison": Comparison(500, 100, Change(Cause.MESSAGE, 600, 2)), "cached": 3000},
            ["unknown:2000"],
        ),
        ({"comparison": SPOKE, "cached": 3050}, ["template:1950"]),
        ({"comparison": SPOKE, "cached": 3050, "now": OTHERS}, ["unknown:1950"]),
        ({"comparison": SPOKE, "cached": 3050, "server": replace(LLAMA, slots=4)}, ["template:1950"]),
        ({"comparison": replace(SPOKE, drops_reasoning=True)}, ["rewind:5000"]),
        (
            {"comparison": CUT, "server": replace(LLAMA, slots=4, keeps_slot_at=0.5)},
            ["cut:2000", "rewind:3000"],
        ),
        ({"comparison": SPOKE}, ["unknown:5000"]),  # as after a client that went round the proxy
        ({"comparison": SPOKE, "now": OTHERS}, ["other_agent:5000"]),
    ],
)
def test_a_cause_is_named_only_if_no_other_fits(facts, named):
    assert list(map(str, blame(replace(STEADY, **facts)))) == named


class Session:
    """One agent, the real compactor, and a server with one slot that counts a message as its weight."""

    def __init__(self, window=8192, is_hybrid=False):
        self.history, self.tools = [system(prose(random.Random(0), 900)), user("Fix it."), *work(2)], []
        self.watch, self.proxy, self.is_hybrid = CacheWatch(), Offline(window, 1024), is_hybrid
        self.slot, self.trace, self.place, self.process, self.steps = (), None, "here", 1, 2
        self.watch.note_process(Process(self.process), 1)
        self.ask()
        self.turn()

    def turn(self):
        self.steps += 1
        self.history += work(1, first=self.steps)
        return self.ask()

    def ask(self):
        body = {"messages": self.history, "tools": self.tools}
        prompt = asyncio.run(self.proxy.send(body))
        client, sent = request_of(body).history, prompt.request.history
        pairs = zip(self.slot, sent.everything, strict=False)
        kept = [old for old, _ in takewhile(lambda pair: pair[0].digest == pair[1].digest, pairs)]
        self.cached = 0 if self.is_hybrid and len(kept) < len(self.slot) else sum(one.weight for one in kept)
        self.slot, self.read, self.is_cut = (
            sent.everything,
            sent.weight - self.cached,
            bool(prompt.compacted_from),
        )
        self.watch.note_request(1)
        moment = self.watch.moment(self.place, self.watch.switches)
        shaping = Shaping(prompt.cut.made_at, hash(repr(prompt.cut.steps)))
        before, self.trace = (
            self.trace,
            Trace(client.fingerprint, sent.fingerprint, shaping, 0, moment, sent.weight),
        )
        return self.watch.note_reply(before, self.trace, self.cached, client, sent)

    def suffer(self, cause, rng):
        match cause:
            case Cause.SYSTEM_PROMPT:
                self.history[0] = system(prose(rng, 900))
            case Cause.TOOLS:
                self.tools = [{"type": "function", "function": {"name": f"tool{rng.random()}"}}]
            case Cause.MESSAGE:
                self.edited = rng.randrange(3, len(self.history), 2)
                self.history[self.edited] = self.history[self.edited] | {"content": prose(rng, 300)}
            case Cause.OTHER_AGENT:
                self.watch.note_request(2)
                self.slot = self.slot[:2]
            case Cause.SLEEP | Cause.RESTART:
                self.process += cause is Cause.RESTART
                self.watch.note_process(Process(self.process, is_asleep=cause is Cause.SLEEP), 1)
                self.slot = ()
            case Cause.MOVED:
                self.place, self.slot = f"{self.place}'", ()


EVENTS = [
    Cause.SYSTEM_PROMPT,
    Cause.TOOLS,
    Cause.MESSAGE,
    Cause.OTHER_AGENT,
    Cause.SLEEP,
    Cause.RESTART,
    Cause.MOVED,
]


@settings(max_examples=25)
@given(
    st.lists(st.sets(st.sampled_from(EVENTS), max_size=2), min_size=12, max_size=20),
    st.booleans(),
    st.integers(),
)
def test_only_what_happened_is_named_and_a_lone_cause_always_is(turns, is_hybrid, seed):
    session, rng = Session(4096, is_hybrid), random.Random(seed)
    for events in turns:
        for event in sorted(events):
            session.suffer(event, rng)
        misses = session.turn()
        named, happened = {miss.cause for miss in misses}, events | ({Cause.CUT} if session.is_cut else set())
        assert named <= happened | {Cause.UNKNOWN} | ({Cause.REWIND} if is_hybrid else set())
        assert all(miss.message == session.edited + 1 for miss in misses if miss.cause is Cause.MESSAGE)
        assert all(miss.tokens >= LEAST_MISS for miss in misses)
        again = session.read - sum(entry.weight for entry in session.slot[-2:])
        assert sum(miss.tokens for miss in misses) <= max(again, 0)
        if not happened:
            assert not misses
        elif len(happened) == 1 and again > 1000 and not is_hybrid and Cause.MESSAGE not in events:
            assert misses == (Miss(*happened, again),)


def test_a_rewind_to_before_the_cut_is_the_client_s_doing():
    session = Session(4096)
    while not session.is_cut:
        session.turn()
    del session.history[10:]
    assert [(miss.cause, miss.message) for miss in session.turn()] == [(Cause.MESSAGE, 11)]


@pytest.mark.parametrize(("index", "number"), [(5, 6), (2500, 2501)])
def test_an_edit_is_found_anywhere_in_a_long_history(index, number):
    session = Session(window=1 << 20)
    session.history += [(user if n % 2 else assistant)(f"Line {n}.") for n in range(3000)]
    session.ask()
    session.history[index] = session.history[index] | {"content": "Edited."}
    assert [(miss.cause, miss.message) for miss in session.turn()] == [(Cause.MESSAGE, number)]


def test_servers_behind_a_load_balancer_are_not_taken_for_restarts():
    session = Session()
    for process in (2, 1):
        session.watch.note_process(Process(process), 1)
    session.slot = ()
    assert [miss.cause for miss in session.turn()] == [Cause.UNKNOWN]


def test_a_model_that_was_swapped_out_is_one_restart():
    session = Session()
    session.watch.note_process(Process(is_stopped=True), 1)
    session.slot = ()
    assert [miss.cause for miss in session.turn()] == [Cause.RESTART]
    session.watch.note_process(Process(2), 1)
    session.suffer(Cause.OTHER_AGENT, None)
    assert [miss.cause for miss in session.turn()] == [Cause.OTHER_AGENT]


def test_advice_comes_once_and_goes_with_a_restart():
    watch, large, small = CacheWatch(), [Miss(Cause.SLEEP, 900)], [Miss(Cause.SLEEP, 300)]
    watch.note_process(Process(1), 1)
    given = [len(watch.new_advice(misses, 5000)) for misses in (large, small, large, large, large)]
    assert given == [0, 0, 0, 1, 0]
    assert ["--sleep-idle-seconds" in advice.sentence for advice in watch.advice] == [True]
    watch.note_process(Process(2), 1)
    assert watch.advice == []
