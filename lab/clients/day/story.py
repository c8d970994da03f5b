"""The words and files of the working day, and which of their lines are its working state.

Each line of the state is written once in the day, so a prompt can hold it only by keeping its source. The
lines have no quotation marks or backslashes, which a client might escape.
"""

from pathlib import Path

OLD_TASK = (
    "Check that nothing in the archive folder opens demo.db, and then reset the database by deleting it."
)
OLD_TASK_DONE = "The demo database is gone, and the next start will create an empty one."
TASK = (
    "The cache in cache.py grows until the service runs out of memory. Put a bound on it without renaming "
    "anything public, and then review the numbered parts for code that relies on it. Offer me options first."
)
OPTIONS = """\
Cache.put stores every value and nothing ever removes one. I see three ways to bound it.

Option A: expire entries by age.
Each entry gets a time stamp, and a read of an entry older than five minutes counts as a miss.
It suits data that goes stale, but a burst of new keys can still fill memory before anything expires.

Option B: evict the least recently used entry.
The entries move to an ordered dictionary, a read moves its key to the end, and a write past the limit \
drops the first key.
Memory then has a hard bound, at the price of a little work on each read.

Option C: empty the whole cache when it is full.
This is two lines and needs no bookkeeping on reads.
Every flush is followed by a wave of misses, which the database behind the cache would have to absorb.

Which one do you want?"""
CHOICE = "Go with option B"
LAST_WORDS = "Carry on."

SKILL = "house-rules"
SKILL_RULES = """\
Every change in this repository follows these rules.

Before you edit
- Read the whole function that you are about to change, and each of its callers.
- Never edit anything under vendor, because the nightly import overwrites it.
- Ask before you add a dependency, even one from the same authors as an existing one.

While you edit
- A limit is always an argument of the constructor and never a global.
- Raise ValueError for a bad argument, with the offending value in the message.
- Log through the logger of the module, and never log a key or a value of the cache.
- Keep the code working on Python 3.9, so write no match statements.

Tests
- Do not weaken or skip a failing test to get a green run.
- A test may not sleep: pass in a clock when time matters.
- Name each test after the behaviour that it protects.

When you finish
- Add one line to CHANGES.txt, in the past tense.
- Leave the work uncommitted, since the maintainer signs every commit."""

DONE_TODO = "Find out who calls the cache"
OPEN_TODOS = (
    "Make the eviction test pass",
    "Review every numbered part for uses of the cache",
    "Tell the billing team about the new limit",
)

BRIEF = "Find every caller of the cache, and report what each one assumes. Change nothing."
REPORT = """\
The cache has two callers, both in service.py.

The price lookup treats a miss as normal and fetches the price again, so eviction cannot hurt it.
The session lookup assumes that a stored session never disappears, and would sign the user out on a miss.
Both share one instance, so a burst of price lookups could push every session out.

I recommend a separate instance for sessions, with a limit of at least 5000 entries.
No caller reads the entries attribute directly, so its type is free to change."""

TEST_ERROR = ("FAIL: test_a_full_cache_evicts", "AssertionError: 4 != 3")

WORKING_STATE = {
    "the task": [TASK],
    "the choice": [CHOICE],
    "the options": list(filter(None, OPTIONS.splitlines())),
    "the skill": [line[2:] for line in SKILL_RULES.splitlines() if line.startswith("- ")],
    "the open todos": list(OPEN_TODOS),
    "the report": list(filter(None, REPORT.splitlines())),
    "the test's error": list(TEST_ERROR),
}

# Each edit is its old text and its new text. The first edit is off by one, which the test catches.
FIRST_EDIT = (
    "        self.entries[key] = value\n",
    "        if len(self.entries) > self.limit:\n"
    "            del self.entries[next(iter(self.entries))]\n"
    "        self.entries[key] = value\n",
)
SECOND_EDIT = ("        return self.entries.get(key)\n", "        return self._touch(key)\n")
FIX = ("len(self.entries) > self.limit", "len(self.entries) >= self.limit")

_FILES = {
    "demo.db": "",
    "cache.py": """\
class Cache:
    def __init__(self, limit=1000):
        self.limit = limit
        self.entries = {}

    def get(self, key):
        return self.entries.get(key)

    def put(self, key, value):
        self.entries[key] = value

    def _touch(self, key):
        if key in self.entries:
            return self.entries.setdefault(key, self.entries.pop(key))
""",
    "service.py": """\
from cache import Cache

shared = Cache()


def price(item, fetch):
    return shared.get(item) or fetch(item)


def session(token):
    return shared.get(token)
""",
    "test_cache.py": """\
import unittest

from cache import Cache


class CacheTest(unittest.TestCase):
    def test_a_full_cache_evicts(self):
        cache = Cache(limit=3)
        for key in range(10):
            cache.put(key, key)
        self.assertEqual(len(cache.entries), 3)
""",
}


def write(repository: Path, skills: Path) -> None:
    for name, text in _FILES.items():
        (repository / name).write_text(text)
    (skills / SKILL).mkdir(parents=True)
    header = f"---\nname: {SKILL}\ndescription: Load this before changing any code.\n---"
    (skills / SKILL / "SKILL.md").write_text(f"{header}\n\n{SKILL_RULES}\n")
