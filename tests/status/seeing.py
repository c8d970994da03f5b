"""Reading the status page's JSON from a proxy on a socket."""

import asyncio

from tests.support.proxy import PATIENCE


async def status(proxy, headers=None):
    return (await proxy.get("/elbowroom/status.json", headers)).json()


async def rows(proxy):
    return sorted((await status(proxy))["conversations"], key=lambda row: row["id"])


async def the_row(proxy):
    [row] = await rows(proxy)
    return row


async def once(read, condition):
    """What `read` gives, once the condition holds for it."""
    async with asyncio.timeout(PATIENCE):
        while not condition(found := await read()):
            await asyncio.sleep(0.005)
    return found
