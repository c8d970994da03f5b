"""A recipe as a POSIX shell script, which never overwrites a file.

Comments hold no names from the upstream and no quotes, because an interactive zsh runs them as commands.
"""

import shlex

from proxy.commands.connect.endpoint import Endpoint
from proxy.commands.connect.recipes import File, Recipe

START = "# Start it with: "


def script(recipe: Recipe, endpoint: Endpoint) -> str:
    lines = [f"# {note}" for note in recipe.notes]
    if len(endpoint.models) > 1:
        lines.append(f"# There are {len(endpoint.models)} models. To start on another, pass --model.")
    lines += [f"export {name}={shlex.quote(value)}" for name, value in recipe.variables.items()]
    if recipe.file:
        lines += _create(recipe.file)
    if recipe.command:
        lines.append(START + recipe.command)
    return "\n".join(lines)


def _create(file: File) -> list[str]:
    path = f'"{file.folder}/{file.name}"'
    return [
        *([f"export {file.named_by}={path}"] if file.named_by else []),
        "# If this file exists, the shell says so and leaves it alone. Delete it to write it afresh.",
        f'mkdir -p "{file.folder}"',
        f"(set -C; cat > {path}) <<'EOF'",
        file.text,
        "EOF",
    ]
