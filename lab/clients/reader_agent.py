"""The smallest openai-agents program that can do the task. It runs in that package's own environment."""

import sys
from pathlib import Path

from agents import Agent, Runner, function_tool  # type: ignore[import-not-found]


def read_file(path: str) -> str:
    """Return the text of a file."""
    return Path(path).read_text()


if __name__ == "__main__":
    agent = Agent(name="reader", instructions="You review source code.", tools=[function_tool(read_file)])
    print(Runner.run_sync(agent, sys.argv[1], max_turns=None).final_output)
