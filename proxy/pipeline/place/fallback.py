"""Changing a job for its route's fallback. No credential crosses from one route to the other."""

import asyncio
from dataclasses import replace

from proxy.dialects.request import Envelope, Request
from proxy.pipeline.attempt import Job
from proxy.upstream.account import account_id
from proxy.upstream.route import Route


async def for_fallback(job: Job, fallback: Route) -> Job:
    own, request = job.route, job.request
    model = fallback.upstream_name(own.settings.fallback_model or job.asked_model)
    if model != request.model:
        request = request.for_model(model)
    if fallback.settings.tokenizer != own.settings.tokenizer:
        request = await asyncio.to_thread(_weighed_for, fallback, request)
    headers = fallback.headers(
        own.without_credentials(job.headers), as_api_key=request.dialect.sends_api_key_header
    )
    return replace(
        job,
        route=fallback,
        request=request,
        headers=headers,
        account_id=account_id(headers, job.query),
    )


def _weighed_for(route: Route, request: Request) -> Request:
    return Envelope.open(request.dialect, request.encode()).read(route.readers[request.dialect])
