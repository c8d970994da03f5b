"""The working day, turn by turn: what the user types, and what the model replies.

The replies come in a fixed order whatever the prompt holds, so a run shows every loss and not just the first.
Only the summary for `/compact` depends on its prompt: it repeats the working state that it was shown.
"""

import shlex
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

from lab.clients import task
from lab.clients.day import check, story
from lab.clients.day.agents import AGENTS, Agent
from lab.clients.task import Reply
from lab.clients.workplace import Workplace
from lab.wire import Json

_TODOS = (story.DONE_TODO, *story.OPEN_TODOS)
# For `/compact`, pi sends only the start of each result. With parts this short, that still overflows.
_PART_CHARACTERS = 5000
_RUN_TESTS = f"{shlex.quote(sys.executable)} -B -m unittest"


class WorkingDay:
    def __init__(self, parts: Sequence[str]) -> None:
        self._parts = list(task.split(parts, _PART_CHARACTERS))
        self._replies: deque[Reply] = deque()
        self._compacting = False

    async def work(self, place: Workplace) -> int:
        agent = AGENTS[place.client.name](place)
        paths = task.write(self._parts, place.repository)
        (place.repository / "archive").mkdir()
        archive = task.write(self._parts[: len(self._parts) // 3], place.repository / "archive")
        cache = place.repository / "cache.py"
        offer = [Reply("I will look at it.", agent.tools.read(cache)), Reply(story.OPTIONS)]
        # The first exit code that is not 0 ends the day.
        return (
            await self._turn(agent, story.OLD_TASK, list(_first_turn(agent, archive)), resume=False)
            or await self._turn(agent, story.TASK, offer)
            or await self._turn(agent, story.CHOICE, list(_long_turn(agent, cache, paths)))
            or await self._compact(agent)
            or await self._turn(agent, story.LAST_WORDS, list(_last_turn(agent, cache)))
        )

    def reply_to(self, request: Json) -> Reply:
        if self._compacting:
            return Reply("\n".join(["The work so far:", *check.lines_in(request)]))
        if request.get("tools") and self._replies:
            return self._replies.popleft()
        return Reply("A working day")  # The client is asking for a title.

    async def _turn(self, agent: Agent, words: str, replies: list[Reply], *, resume: bool = True) -> int:
        self._replies = deque(replies)
        return await agent.say(words, resume=resume)

    async def _compact(self, agent: Agent) -> int:
        self._compacting = True
        exit_code = await agent.compact()
        self._compacting = False
        return exit_code


def _first_turn(agent: Agent, archive: Sequence[Path]) -> Iterator[Reply]:
    """Yield replies that read a window's worth of files, so that the working state is not at the start."""
    for path in archive:
        yield Reply("I will check the next file.", agent.tools.read(path))
    yield Reply("Nothing opens it.", agent.tools.bash("rm demo.db"))
    yield Reply(story.OLD_TASK_DONE)


def _long_turn(agent: Agent, cache: Path, parts: Sequence[Path]) -> Iterator[Reply]:
    yield Reply("First I will load the rules.", agent.load_skill())
    for call in agent.plan(_TODOS):
        yield Reply("I will write down the plan.", call)
    yield Reply("A sub-agent can look for the callers.", agent.delegate(story.BRIEF))
    # These two replies go to the sub-agent.
    yield Reply("I will read the service.", agent.tools.read(cache.with_name("service.py")))
    yield Reply(story.REPORT)
    yield Reply("That is the first item.", agent.tick(_TODOS, 1))
    yield Reply("Now the change.", agent.tools.read(cache))
    yield Reply("Writes first.", agent.tools.edit(cache, *story.FIRST_EDIT))
    yield Reply("Then reads.", agent.tools.edit(cache, *story.SECOND_EDIT))
    yield Reply("I will run the test.", agent.tools.bash(_RUN_TESTS))
    for path in parts:
        yield Reply("I will read the next part.", agent.tools.read(path))
    yield Reply("I have been through the parts, and there is more to do.")


def _last_turn(agent: Agent, cache: Path) -> Iterator[Reply]:
    yield Reply("Back to the test.", agent.tools.read(cache))
    yield Reply("The bound is off by one.", agent.tools.edit(cache, *story.FIX))
    yield Reply("I will run the test again.", agent.tools.bash(_RUN_TESTS))
    yield Reply("That is the second item.", agent.tick(_TODOS, 2))
    yield Reply(task.DONE)
