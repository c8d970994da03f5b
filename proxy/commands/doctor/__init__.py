"""`elbowroom doctor`: checks the settings and each upstream, and says what to change.

The doctor makes no server generate a token or load a model. It prints no key and no upstream's error text.

    findings   what a check says, and how that is printed
    listener   the proxy's own address
    queries    the requests that try a key and a template
    upstream   the checks of one server of a route, in order
    capacity   the checks of the window and the slots
"""

import asyncio

from proxy.commands.doctor.findings import Finding, Level, note, report
from proxy.commands.doctor.listener import check_listener
from proxy.commands.doctor.upstream import check_route
from proxy.settings import Settings
from proxy.upstream.link import links_to


def doctor(settings: Settings) -> int:
    """Print the report. The exit code is 1 if something must change."""
    sections = asyncio.run(_examine(settings))
    print(report(sections))
    return int(any(finding.level is Level.FIX for findings in sections.values() for finding in findings))


async def _examine(settings: Settings) -> dict[str, list[Finding]]:
    links = [(name, link) for name, route in settings.all_routes.items() for link in links_to(route.upstream)]
    titles = [f"Route {name}, to {link.root}" for name, link in links]
    own, *upstreams = await asyncio.gather(
        check_listener(settings), *(check_route(settings, name, link) for name, link in links)
    )
    own += [note(f"The {overlap}.") for overlap in settings.overlaps]
    return {f"Elbowroom, at {settings.url}": own} | dict(zip(titles, upstreams, strict=True))
