"""`elbowroom connect`: the shell commands that point a client at the running proxy.

`endpoint` asks the proxy what it serves, `models` ranks that, `recipes` says what each client needs, and
`shell` writes it as a script to paste or `eval`. Nothing here touches a file.
"""

from proxy.connect.endpoint import ConnectError, discover
from proxy.connect.recipes import RECIPES
from proxy.connect.shell import script

__all__ = ["CLIENTS", "ConnectError", "connect"]

CLIENTS = tuple(RECIPES)
_ALIASES = {
    "claude": "claude-code",
    "cn": "continue",
    "hermes": "hermes-agent",
    "mini": "mini-swe-agent",
    "openai-sdk": "openai",
    "openwebui": "open-webui",
    "qwen": "qwen-code",
}


def connect(client: str, url: str, *, key: str | None, model: str | None) -> str:
    """The script for `client` and the proxy at `url`. With no `model`, a live one is chosen."""
    name = "-".join(client.lower().replace("_", " ").split())
    recipe = RECIPES.get(_ALIASES.get(name, name))
    if recipe is None:
        raise ConnectError(f"unknown client {client!r}; choose from {', '.join(CLIENTS)}")
    endpoint = discover(url, key, model)
    return script(recipe(endpoint), endpoint)
