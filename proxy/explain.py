"""`elbowroom explain`: what the model would see of one request, worked out with no upstream."""

import asyncio
import json
from collections.abc import Iterator
from pathlib import Path

from proxy.budget.calibration import Calibration
from proxy.budget.counting import weigher
from proxy.budget.reserve import Policy
from proxy.compactor.clip import one_line
from proxy.compactor.description import Run, Totals, describe, folded
from proxy.compactor.memory import Cuts
from proxy.dialects import DIALECTS, guess_dialect
from proxy.dialects.jsontree import parse
from proxy.dialects.reader import Reader
from proxy.dialects.request import Envelope, Request
from proxy.errors import CommandError, Failure
from proxy.history.repair import repair_arguments
from proxy.history.view import CALLS, Change, Kind, Part
from proxy.pipeline.fitting import Fitter
from proxy.pipeline.prompt import Prompt
from proxy.settings import Settings


def explain(path: Path, settings: Settings, window: int | None, api: str | None, *, as_json: bool) -> str:
    try:
        raw = path.read_bytes()
        dialect = next((dialect for dialect in DIALECTS if dialect.name == api), None) or guess_dialect(
            parse(raw)
        )
        envelope = Envelope.open(dialect, raw)
        route = settings.all_routes.get(settings.route_for(envelope.model) or "", settings)
        if (window := window or route.context_window) is None:
            raise CommandError("explain has no upstream to ask, so give it --window N")
        original = envelope.read(Reader(dialect, weigher(route.tokenizer)))
        mended = repair_arguments(original.history)
        request = original.edited(mended) if mended else original
        policy = Policy(route.completion_reserve_tokens, route.compaction_threshold)
        cap = request.cap or route.max_output_tokens
        prompt = asyncio.run(Fitter(policy, Calibration(), Cuts(), None, window, cap).fit(request))
    except OSError as error:
        raise CommandError(f"{path}: {error.strerror}") from None
    except Failure as failure:
        raise CommandError(f"{path}: would be refused with {failure.status}: {failure}") from None
    sent = prompt.request.capped(min(cap, prompt.reply_room or cap)) if cap else prompt.request
    if as_json:
        return json.dumps(sent.body, indent=2)
    lines = [*_arithmetic(request, prompt, policy, cap, sent.cap), ""]
    if mended:
        lines += [
            f"Repaired: the tool arguments of {sum(isinstance(edit, Change) for edit in mended)} message(s)",
            "",
        ]
    lines += _fates(request, prompt)
    if prompt.cut:
        lines += ["", "What the model reads after the system prompt:", *_conversation(prompt.request)]
    # A history holds command output, and with it the terminal's control codes.
    return "".join(char if char.isprintable() or char in "\n\t" else "?" for char in "\n".join(lines))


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


def _fates(request: Request, prompt: Prompt) -> Iterator[str]:
    messages = describe(request.thread, prompt.cut)
    yield _row("Message", "Fate", "Why", "Role", "Tokens", "Begins")
    for row in folded(messages):
        fate = row.fate.name.lower() if row.fate else ""
        if isinstance(row, Run):
            yield _row("...", fate, "", "", row.tokens, f"({row.count} more messages)")
        else:
            text = " ".join(_said(part)[:200] for part in request.history.parts(row.number - 1))
            why = row.reason.name.lower() if row.reason else ""
            yield _row(row.number, fate, why, row.role.name.lower(), row.tokens, one_line(text, 60))
    if prompt.cut:
        yield f"\nIn all: {Totals.of(messages)}."


def _row(number: int | str, fate: str, why: str, role: str, tokens: int | str, text: str) -> str:
    return f"{number:>7}  {fate:<11}{why:<8}{role:<10}{tokens:>7}  {text}"


def _conversation(sent: Request) -> Iterator[str]:
    history = sent.history
    for index in range(history.start, len(history.entries)):
        yield f"\n--- {history.entries[index].role.name.lower()}"
        yield from map(_said, history.parts(index))


def _said(part: Part) -> str:
    if part.kind in CALLS:
        return f"{part.tool} {part.text}"
    return "(an attachment)" if part.kind is Kind.MEDIA else part.text
