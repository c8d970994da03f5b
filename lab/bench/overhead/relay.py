"""The least that a FastAPI proxy can do: `python relay.py PORT UPSTREAM`. It parses and logs nothing."""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import StreamingResponse


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=4)
    async with aiohttp.ClientSession(sys.argv[2], connector=connector) as app.state.upstream:
        yield


app = FastAPI(lifespan=_lifespan, openapi_url=None)


@app.post("/v1/{path:path}")
async def relay(request: Request) -> Response:
    answer = await app.state.upstream.post(
        request.scope["path"], data=await request.body(), headers={"content-type": "application/json"}
    )
    if answer.content_type != "text/event-stream":
        return Response(await answer.read(), answer.status, media_type=answer.content_type)

    async def chunks() -> AsyncIterator[bytes]:
        async with answer:
            async for chunk in answer.content.iter_any():
                yield chunk

    return StreamingResponse(chunks(), answer.status, media_type=answer.content_type)


if __name__ == "__main__":
    uvicorn.run(app, port=int(sys.argv[1]), access_log=False, ws="none", timeout_keep_alive=75)
