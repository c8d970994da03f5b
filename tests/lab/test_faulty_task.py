"""The task that real agents do with a faulty model, here with a shell in the agent's place."""

import re
import subprocess

from lab.clients.faulty.model import Model
from lab.clients.faulty.steps import lay_out, steps_for
from lab.clients.tools import Tools
from lab.markup import MARKUPS

COMMAND = re.compile(
    r"<tool_call>bash<arg_key>command</arg_key><arg_value>(.*?)</arg_value></tool_call>", re.S
)
SHELL_ONLY = Tools()


def test_a_model_that_is_told_of_each_fault_leaves_every_file_right(tmp_path):
    steps = list(steps_for(SHELL_ONLY, has_codex_tools=False))
    moves = [move for step in steps for move in step.moves]
    model = Model(moves, SHELL_ONLY, MARKUPS["glm4_7"], window=0, count=len)
    lay_out(tmp_path, 0)

    results = "<tools></tools>"
    for _ in range(len(moves) + 1):
        model(f"{results}<|assistant|><think>")
        reply = model(f"{results}\nThat reply was of no use.<|assistant|><think>")
        for command in COMMAND.findall(reply):
            results += subprocess.run(
                command, shell=True, cwd=tmp_path, capture_output=True, text=True
            ).stdout

    assert model(f"{results}<|assistant|><think>").endswith("The job is done.")
    assert (tmp_path / "log.txt").read_text().split() == [str(number) for number in range(len(moves))]
    assert model.committed == {number for number, move in enumerate(moves) if move.slip or move.habit}
    assert all((tmp_path / name).read_text() == text for step in steps for name, text in step.files.items())
