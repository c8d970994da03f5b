"""`elbowroom connect`: the shell commands that point a client at the running proxy.

Nothing here writes a file.

    clients    the table of clients, which `run` and `doctor` read too
    endpoint   asks the proxy what it serves
    models     reads the proxy's model list, and ranks it
    recipes    what each client needs
    shell      a recipe as a script to paste or `eval`
    launches   a recipe as the arguments, variables and temporary files of one run
"""

from proxy.commands.connect.clients import CLIENTS, client_called
from proxy.commands.connect.endpoint import ConnectError, discover
from proxy.commands.connect.shell import script

__all__ = ["CLIENTS", "ConnectError", "connect"]


def connect(client: str, url: str, *, key: str | None, model: str | None) -> str:
    """Give the script that points `client` at the proxy. With no `model`, a loaded one is preferred."""
    recipe = CLIENTS[client_called(client)].recipe
    endpoint = discover(url, key, model)
    return script(recipe(endpoint), endpoint)
