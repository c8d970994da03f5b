"""Explaining a saved request: what the model would see of it, worked out with no upstream.

It calls the same shaping as `serve`. An upstream on plain HTTP is taken for llama-server, and any other for a
provider.
"""

import asyncio
import json
from pathlib import Path

from proxy.budget.reserve import Policy
from proxy.commands.explain import tables
from proxy.compactor.description import Totals, describe
from proxy.compactor.memory import Cuts
from proxy.conversation.conversations import Conversations
from proxy.dialects import DIALECTS, guess_dialect
from proxy.dialects.jsontree import parse
from proxy.dialects.request import Envelope, Request
from proxy.errors import CommandError, Failure
from proxy.pipeline.attempt import Attempt, Job
from proxy.pipeline.attempt_plan import AttemptPlan
from proxy.pipeline.prompt import Prompt
from proxy.pipeline.shape.shaping import shape
from proxy.recording.turn import prompt_of
from proxy.settings import Settings
from proxy.settings.overruled import overruled
from proxy.upstream.kinds import Survey
from proxy.upstream.router import Router
from proxy.upstream.server import Server

_IS_A_NEW_CUT = (
    "This is a new cut. In a running conversation the model may have had an earlier one, and so more. "
    "To see what it really got, run the proxy with --record FOLDER, and explain that folder."
)


class _Unasked(Server):
    """A server that is never asked for its window or for a count."""

    async def probe(self, *_: object, **__: object) -> None:
        pass

    async def count(self, *_: object, **__: object) -> None:
        pass


def explain(path: Path, settings: Settings, window: int | None, api: str | None, *, as_json: bool) -> str:
    try:
        raw = path.read_bytes()
        named = next((dialect for dialect in DIALECTS if dialect.name == api), None)
        job, attempt = asyncio.run(
            _shaped(Envelope.open(named or guess_dialect(parse(raw)), raw), settings, window)
        )
    except Failure as failure:
        raise CommandError(f"{path}: would be refused with {failure.status}: {failure}") from None
    if as_json:
        return json.dumps(attempt.request.body, indent=2)
    prompt = attempt.prompt
    lines = [*_arithmetic(job.request, prompt, job.route.policy, attempt.wanted_cap, attempt.request.cap), ""]
    if budget := prompt.budget:
        lines[-1:-1] = (
            f"{each}." for each in overruled(job.route.settings, budget.window, budget.fixed).values()
        )
    lines += [f"Changes: {', '.join(attempt.changes) or 'none'}", ""]
    timeline = prompt.uncut or prompt.request.timeline
    lines += tables.fates(timeline, messages := describe(timeline, prompt.cut), {})
    if prompt.cut:
        sent = list(prompt_of(prompt.request))[
            prompt.request.history.start - len(prompt.request.history.entries) :
        ]
        lines += ["", f"In all: {Totals.of(messages)}.", _IS_A_NEW_CUT]
        lines += ["", "What the model reads after the system prompt:", *tables.conversation(sent)]
    return "\n".join(lines)


async def _shaped(envelope: Envelope, settings: Settings, window: int | None) -> tuple[Job, Attempt]:
    router = Router(settings)
    try:
        route = router.find(envelope.model) or next(iter(router.routes.values()))
        if (window := window or route.settings.context_window) is None:
            raise CommandError("explain has no upstream to ask, so give it --window N")
        route.settings = route.settings.model_copy(update={"context_window": window})
        job = Job.of(envelope.read(route.readers[envelope.dialect]), settings, route, Conversations(), Cuts())
        server = _Unasked(route.servers[0].link, settings.max_queue)
        server.model(job.request.model).adopt(Survey(window, is_llama=server.link.root.startswith("http://")))
        attempt = await shape(job, server, AttemptPlan(), None, lambda: None, None)
    finally:
        await router.close()
    assert attempt
    if attempt.prompt.is_too_long:
        raise attempt.prompt.refusal(route.policy, window)
    return job, attempt


def _arithmetic(
    request: Request, prompt: Prompt, policy: Policy, cap: int | None, sent_cap: int | None
) -> list[str]:
    budget = prompt.budget
    if budget is None:
        return ["The provider keeps a part of this history, so it is not compacted."]
    before = prompt.compacted_from or prompt.count.tokens
    rows = [
        ("Window", budget.window, ""),
        ("Fixed part", budget.fixed, "system prompt and tools"),
        ("Reply cap", cap or "none", f"sent as {sent_cap}" if sent_cap != request.cap else ""),
        ("Reserve", budget.reserve, "kept for the reply"),
        ("Trigger", budget.trigger, f"({budget.window} - {budget.reserve}) x {policy.threshold:g}"),
        ("Prompt", before, "estimated; compacted" if prompt.cut else "estimated; sent whole"),
        ("Sent", prompt.count.tokens, f"leaves {budget.window - prompt.count.tokens} for the reply"),
    ]
    lines = [f"{name:<11}{value:>8}  {remark}".rstrip() for name, value, remark in rows]
    if budget.is_crowded:
        enough = budget.window_that_would_do(policy)
        lines.append(f"The fixed part leaves too little to work in. A window of {enough} would do.")
    return lines
