"""The checks of the proxy's own address: whether it can listen there, and who could then call it."""

import asyncio
import os
from pathlib import Path

from proxy.commands.doctor.findings import Finding, fix, in_words, note, ok
from proxy.commands.listening import CannotListen, listen
from proxy.dialects.jsontree import try_parse
from proxy.errors import Failure
from proxy.settings import Settings
from proxy.upstream.link import Dropped, Link

_ASK_SECONDS = 3


async def check_listener(settings: Settings) -> list[Finding]:
    findings = [ok("The settings are valid."), await _port(settings), _access(settings)]
    if "*" in settings.allowed_origins and not settings.client_keys:
        advice = "Name the origins in allowed_origins, or set client_keys."
        findings.append(note("Any web page that you visit can call the proxy.", advice))
    if settings.dry_run:
        findings.append(note("dry_run is on, so requests are forwarded as they came and can overflow."))
    if settings.record:
        findings.append(_record(settings.record.expanduser().absolute()))
    return findings


def _record(folder: Path) -> Finding:
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK):
        return ok(f"Prompts and replies are recorded in {folder}.")
    return fix(f"Elbowroom can't record in {folder}.", "Set record to a folder that you can write to.")


async def _port(settings: Settings) -> Finding:
    host, port = settings.host, settings.port
    try:
        listen(host, port).close()
    except CannotListen as error:
        if not error.is_port_taken:
            return fix(
                f"Elbowroom can't listen on {host}:{port}: {error.reason}.",
                "Set host to an address of this machine, and port to one above 1023.",
            )
        if await _is_elbowroom(settings.url):
            return ok(
                f"Elbowroom is already running on port {port}. It reads its settings only at the start."
            )
        return fix(f"Another program is listening on port {port}.", "Stop it, or set port to a free one.")
    return ok(f"Port {port} is free.")


async def _is_elbowroom(url: str) -> bool:
    """Ask whether Elbowroom listens at `url`. No key is sent, since another program may be there."""
    link = Link(url)
    try:
        async with asyncio.timeout(_ASK_SECONDS):
            answer = await link.fetch("GET", "/elbowroom/status.json", [])
    except (TimeoutError, Dropped, Failure):
        return False
    finally:
        await link.close()
    challenge = dict(answer.headers).get(b"www-authenticate", b"")
    return b"Elbowroom" in challenge or "upstreams" in (try_parse(answer.body) or {})


def _access(settings: Settings) -> Finding:
    if settings.client_keys:
        return ok(f"Clients need a key. There are keys for {in_words(settings.client_keys)}.")
    if settings.is_local:
        return ok("Only this machine can connect.")
    return note(
        f"It listens on {settings.host} with no client keys, so anyone who can reach the port can use it.",
        'Set client_keys, or host = "127.0.0.1". In a container, publish the port on 127.0.0.1 only.',
    )
