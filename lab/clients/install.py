"""Installs each client in a cached folder of its own, with a Node from conda-forge for those from npm."""

import os
import subprocess
import sys
from pathlib import Path

from lab.cache import LabError, cached, conda
from lab.clients.catalogue import Client
from lab.processes import pypi_environment

NODE_VERSION = "24"


def install(client: Client) -> list[Path]:
    """Install the client unless it is cached, and return the folders that go on its PATH."""
    if client.registry == "pypi":
        return [pypi_environment(client.name, f"{client.package}=={client.version}")]
    node = cached(f"node-{NODE_VERSION}", lambda prefix: conda(f"nodejs {NODE_VERSION}.*", prefix)) / "bin"
    folder = cached(f"npm/{client.name}-{client.version}", lambda folder: _npm_install(client, node, folder))
    folders = [folder / "node_modules" / ".bin", node]
    if client.needs_ripgrep:
        folders.append(cached("ripgrep", lambda prefix: conda("ripgrep", prefix)) / "bin")
    return folders


def _npm_install(client: Client, node: Path, folder: Path) -> None:
    # Without a manifest here, npm installs into the nearest parent that has one.
    (folder / "package.json").write_text("{}")
    package = f"{client.package}@{client.version}"
    command = [str(node / "npm"), "install", "--no-audit", "--no-fund", "--no-update-notifier", package]
    env = os.environ | {"PATH": f"{node}{os.pathsep}{os.environ['PATH']}", "DO_NOT_TRACK": "1"}
    if subprocess.run(command, cwd=folder, env=env, stdout=sys.stderr, check=False).returncode:
        raise LabError(f"could not install {package} from npm, for the reason above")
