"""Each package that the code imports is declared, and not merely brought in by another."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
OWN = {"proxy", "lab", "tests"}
RUN_ELSEWHERE = {"make_models.py", "reader_agent.py"}  # each in an environment of its own


def normalised(requirement):
    return re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", requirement)[0]).lower()


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.partition(".")[0]


@pytest.mark.parametrize("folder", sorted(OWN))
def test_every_import_is_declared(folder):
    required = PROJECT["project"]["dependencies"] + PROJECT["dependency-groups"]["dev"] * (folder != "proxy")
    declared, providers = set(map(normalised, required)), packages_distributions()
    paths = (path for path in (ROOT / folder).rglob("*.py") if path.name not in RUN_ELSEWHERE)
    imported = {name for path in paths for name in imports_of(path)} - OWN - sys.stdlib_module_names
    assert {
        name for name in imported if declared.isdisjoint(map(normalised, providers.get(name, [name])))
    } == set()
