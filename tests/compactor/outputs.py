"""The headers that agents put before a command's output, and the record that a cut makes of one step."""

from tests.agents import Offline, step, user, work

# Each takes an exit code and the output.
CODEX = (
    "Chunk ID: 1a\nWall time: 0.05 seconds\nProcess exited with code {}\nOriginal token count: 9\nOutput:\n{}"
)
MINI = "<returncode>{}</returncode>\n<output>\n{}\n</output>"


async def record_of(tool, arguments, output):
    prompt = await Offline(4096).send([user("Go."), *step(900, tool, arguments, output), *work(14)])
    return "".join(kept.record for kept in prompt.cut.steps)
