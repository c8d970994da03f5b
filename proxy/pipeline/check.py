"""The check phase gives the reply checks the facts of an attempt, and applies their verdict to the reply."""

import asyncio
import math
import re
from collections.abc import Sequence
from dataclasses import replace

from proxy.compactor.overwrites import Danger, danger
from proxy.dialects.codec import ReplyReport
from proxy.dialects.events import Call, Stop
from proxy.pipeline.attempt import Attempt, Job, Rejected, Replied, Result
from proxy.pipeline.mending import Extent
from proxy.pipeline.prompt import Prompt
from proxy.recovery.diagnosis import message_of
from proxy.reply.checks import Case, Verdict, review
from proxy.reply.checks.loop import TURNS_BETWEEN_NOTES
from proxy.reply.reply import Closing, Reply

_AT_THE_WINDOW = 0.98
# llama-server's words, in build 9222 and later, and Ollama's.
_UNPARSED = re.compile(
    r"Failed to parse input at pos|.{0,80}does not match the expected [\w -]+ format|error parsing tool call"
    r"|XML syntax error on line"
)


async def check(job: Job, attempt: Attempt, result: Result, reply: Reply) -> Verdict | None:
    """Run the checks on the attempt's reply. None if there is no reply, or it is only being relayed."""
    is_unparsed = attempt.mending.extent is Extent.EVERYTHING and _is_unparsed(result, reply)
    is_whole = isinstance(result, Replied) and not result.ends_in_error
    if not (is_unparsed or (is_whole and reply.reading.inspects)):
        return None
    reply.count_tokens()
    case = await _case(job, attempt, reply, is_unparsed)
    verdict = review(case)
    if is_unparsed:
        return verdict
    if reply.draft.is_derailed or reply.draft.has_met_trigger:
        # We have stopped this reply. After a pause there is no earlier draft, so it may have to end here.
        verdict, closing = replace(verdict, is_an_answer=False), Closing(verdict.unseen_text, (), Stop.LIMIT)
    else:
        verdict = replace(verdict, is_an_answer=verdict.is_an_answer or reply.extends_the_best_draft)
        calls = tuple(map(attempt.mending.forms.restored, verdict.calls))
        closing = Closing(verdict.unseen_text, calls, Stop.DONE if verdict.has_ended else case.stop)
    reply.conclude(closing, is_an_answer=verdict.is_an_answer)
    return verdict


async def _case(job: Job, attempt: Attempt, reply: Reply, is_unparsed: bool) -> Case:
    draft, decoder, prompt, extent = reply.draft, reply.source.decoder, attempt.prompt, attempt.mending.extent
    if extent is not Extent.NOTHING and (decoder.is_stored or decoder.report.ran_tools):
        extent = Extent.OVERWRITES
    is_cut_off = was_cut_off(attempt, decoder.report)
    stop = Stop.LIMIT if is_cut_off or _met_cap_but_says_complete(attempt, decoder.report) else decoder.stop
    is_ours = extent is Extent.OUR_OWN_FAULTS and attempt.has_our_cut_or_cap
    may_retry = is_ours or extent is Extent.EVERYTHING
    # A call that ends a reply which was cut off is never whole, whatever the server has made of it.
    ends_in_half_a_call = may_retry and (stop is Stop.LIMIT or reply.was_stopped)
    calls = () if is_unparsed else draft.calls[:-1] if ends_in_half_a_call else draft.calls
    may_damage = calls and prompt.cut and extent is not Extent.NOTHING
    return Case(
        draft,
        calls,
        stop,
        attempt.mending.tools,
        prompt.uncut or prompt.request.timeline,
        mends=extent is Extent.EVERYTHING,
        is_cut_off=is_cut_off and may_retry,
        is_unparsed=is_unparsed,
        is_streamed=reply.streams,
        has_stop_sequences=attempt.request.has_stop_sequences,
        danger=await asyncio.to_thread(danger_of, calls, prompt) if may_damage else Danger(),
        was_told_of_loop=job.conversation.turn_count < job.conversation.told_of_loop + TURNS_BETWEEN_NOTES,
    )


def danger_of(calls: Sequence[Call], prompt: Prompt) -> Danger:
    """How these calls would damage a file whose text the prompt's cut hides."""
    found = [danger(prompt.uncut, prompt.cut, call.name, call.arguments) for call in calls]
    return Danger(
        frozenset[str]().union(*(each.paths for each in found)), any(each.has_marker for each in found)
    )


def was_cut_off(attempt: Attempt, report: ReplyReport) -> bool:
    """Whether the reply ran into the window or into a cap of ours. The client's own cap doesn't count."""
    budget, cap, written = attempt.prompt.budget, attempt.request.cap, report.reply_tokens
    if budget is None or report.hit_limit is False or attempt.request.wants_no_reply:
        return False
    if written is None:
        return bool(report.hit_limit) and (attempt.has_our_cap or cap is None)
    if cap is not None and written >= cap:
        return attempt.has_our_cap
    total = (report.prompt_tokens or attempt.prompt.count.tokens) + written
    if report.hit_limit:
        return attempt.has_our_cap or total >= _AT_THE_WINDOW * budget.window
    return total >= (budget.reply_window or math.inf)


def _met_cap_but_says_complete(attempt: Attempt, report: ReplyReport) -> bool:
    """Whether the reply met its cap although the server calls it completed, as some do in Responses."""
    is_doubted = (
        attempt.model.traits.calls_cut_replies_complete or attempt.mending.extent is Extent.EVERYTHING
    )
    return (
        is_doubted
        and report.hit_limit is None
        and (report.reply_tokens or 0) >= (attempt.request.cap or math.inf)
    )


def _is_unparsed(result: Result, reply: Reply) -> bool:
    """Whether the server failed because it could not parse what its own model wrote."""
    has_error = isinstance(result, Rejected) or (isinstance(result, Replied) and result.ends_in_error)
    error = reply.source.error or (result.answer.body if isinstance(result, Rejected) else b"")
    return has_error and bool(_UNPARSED.match(message_of(error)))
