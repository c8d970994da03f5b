"""How each client does the things of a working day: its own tools, and the commands that its user types."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar

from aiohttp import ClientSession

from lab.clients.day import story
from lab.clients.install import install
from lab.clients.tools import TOOLS
from lab.clients.workplace import Workplace
from lab.processes import free_port
from lab.sdk import Call


class Agent(ABC):
    skills: ClassVar[str]
    """The folder of skills, under the home folder."""

    def __init__(self, place: Workplace) -> None:
        self.place = place
        self.tools = TOOLS[place.client.name]
        story.write(place.repository, place.home / self.skills)

    @abstractmethod
    def load_skill(self) -> Call: ...

    @abstractmethod
    def delegate(self, brief: str) -> Call: ...

    @abstractmethod
    def plan(self, todos: Sequence[str]) -> list[Call]:
        """Return the calls that start a todo list."""

    @abstractmethod
    def tick(self, todos: Sequence[str], done: int) -> Call:
        """Return the call that completes the item numbered `done`, counting from 1."""

    @abstractmethod
    async def say(self, words: str, *, resume: bool) -> int:
        """Type a message, wait for the end of the turn, and give the exit code."""

    @abstractmethod
    async def compact(self) -> int:
        """Do what `/compact` does, and give 0 if the client accepted it."""


class Opencode(Agent):
    skills = ".config/opencode/skills"

    def load_skill(self) -> Call:
        return Call("skill", {"name": story.SKILL})

    def delegate(self, brief: str) -> Call:
        return Call("task", {"description": "Find callers", "prompt": brief, "subagent_type": "explore"})

    def plan(self, todos: Sequence[str]) -> list[Call]:
        return [self.tick(todos, 0)]

    def tick(self, todos: Sequence[str], done: int) -> Call:
        states = ["completed"] * done + ["in_progress"] + ["pending"] * len(todos)
        items = zip(todos, states, strict=False)
        return Call(
            "todowrite", {"todos": [{"content": t, "status": s, "priority": "high"} for t, s in items]}
        )

    async def say(self, words: str, *, resume: bool) -> int:
        # The words go on stdin, because opencode puts quotation marks around a message that is an argument.
        return await self.place.run("run", *["--continue"] * resume, typed=words)

    async def compact(self) -> int:
        """`opencode run` has no `/compact`, so this calls the server, as the terminal interface does."""
        port = free_port()
        async with (
            self.place.started("serve", "--hostname", "127.0.0.1", "--port", str(port)) as server,
            ClientSession(f"http://127.0.0.1:{port}") as http,
        ):
            await self.place.printed("listening on", server)
            sessions = await (await http.get("/session")).json()
            session = next(each["id"] for each in sessions if not each.get("parentID"))
            provider, model = (await (await http.get("/config")).json())["model"].split("/", 1)
            body = {"providerID": provider, "modelID": model}
            return int(not (await http.post(f"/session/{session}/summarize", json=body)).ok)


class ClaudeCode(Agent):
    skills = ".claude/skills"

    def __init__(self, place: Workplace) -> None:
        super().__init__(place)
        # Claude Code offers its todo tools only when asked to.
        settings = '{"env": {"CLAUDE_CODE_ENABLE_TODO_TOOLS": "1"}}'
        (place.home / ".claude" / "settings.json").write_text(settings)

    def load_skill(self) -> Call:
        return Call("Skill", {"skill": story.SKILL})

    def delegate(self, brief: str) -> Call:
        agent = {"subagent_type": "Explore", "run_in_background": False}
        return Call("Agent", {"description": "Find callers", "prompt": brief, **agent})

    def plan(self, todos: Sequence[str]) -> list[Call]:
        load = Call("ToolSearch", {"query": "select:TaskCreate,TaskUpdate"})
        return [load, *(Call("TaskCreate", {"subject": todo, "description": todo}) for todo in todos)]

    def tick(self, todos: Sequence[str], done: int) -> Call:
        return Call("TaskUpdate", {"taskId": str(done), "status": "completed"})

    async def say(self, words: str, *, resume: bool) -> int:
        return await self.place.run("--print", words, *["--continue"] * resume, *self.tools.permissions)

    async def compact(self) -> int:
        return await self.say("/compact", resume=True)


class Pi(Agent):
    """pi has no todo list and no sub-agents of its own, so it loads the two extensions among its examples."""

    skills = ".pi/agent/skills"

    def __init__(self, place: Workplace) -> None:
        super().__init__(place)
        examples = install(place.client)[0].parent / place.client.package / "examples" / "extensions"
        self._extensions = ("-e", str(examples / "todo.ts"), "-e", str(examples / "subagent" / "index.ts"))
        scout = place.home / ".pi" / "agent" / "agents" / "scout.md"
        scout.parent.mkdir()
        scout.write_text("---\nname: scout\ndescription: Searches the code\n---\nReport what you find.\n")

    def load_skill(self) -> Call:
        return self.tools.read(self.place.home / self.skills / story.SKILL / "SKILL.md")

    def delegate(self, brief: str) -> Call:
        return Call("subagent", {"agent": "scout", "task": brief})

    def plan(self, todos: Sequence[str]) -> list[Call]:
        return [Call("todo", {"action": "add", "text": todo}) for todo in todos]

    def tick(self, todos: Sequence[str], done: int) -> Call:
        return Call("todo", {"action": "toggle", "id": done})

    async def say(self, words: str, *, resume: bool) -> int:
        return await self.place.run(*self._extensions, *["--continue"] * resume, "--print", words)

    async def compact(self) -> int:
        """`--print` has no `/compact`, so this sends the same command in RPC mode."""
        async with self.place.started(*self._extensions, "--continue", "--mode", "rpc") as process:
            assert process.stdin
            process.stdin.write(b'{"type": "compact"}\n')
            await self.place.printed('"command":"compact"', process)
        return int('"command":"compact","success":true' not in self.place.output.read_text())


AGENTS: Mapping[str, type[Agent]] = {"opencode": Opencode, "claude-code": ClaudeCode, "pi": Pi}
