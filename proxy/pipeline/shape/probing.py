"""Asking the server about itself before a request is shaped: its window, and what its template leaves out."""

import logging
import math
from collections.abc import Callable

from proxy.pipeline.attempt import Job
from proxy.upstream.server import Server

log = logging.getLogger("elbowroom")


async def probe(job: Job, server: Server, on_wait: Callable[[], object], *, may_have_changed: bool) -> None:
    """Bring what is known of the job's model up to date. `on_wait` is called before a model has to load."""
    model = server.model(job.request.model)
    model.routes.add(job.route.name)
    # Only a prompt that comes near the window could be cut for a window that the server no longer has.
    is_near = 2 * job.request.history.weight > (model.survey.window or math.inf)
    now = may_have_changed or (is_near and not server.kind.loads_on_demand)
    await server.probe(model, job.account_id, job.headers, on_wait, now=now)
    await _ask_about_drops(job, server)


async def _ask_about_drops(job: Job, server: Server) -> None:
    """Find out what llama-server's template would leave out of this request in silence."""
    model = server.model(job.request.model)
    if (llama := server.llama(model, job.headers)) is None:
        return
    await model.drops.ask_about(job.request, llama)
    for drop in model.drops.of(job.request):
        if not drop.cure and model.should_warn(f"dropped:{drop.name}"):
            log.warning(
                "route %s: the chat template leaves out %s, and no repair can help. Use a model that has "
                "tools, or start llama-server with a --chat-template-file that has them",
                *(job.route.name, drop.what),
            )
