"""Choosing the reply's cap for a prompt.

Too low a cap ends a reply early for good, while one that is too high costs a replay at worst. So a cap gets
the benefit of any doubt about the prompt's size, until the upstream has refused one.
"""

from proxy.budget.limits import least
from proxy.dialects.request import Request
from proxy.pipeline.attempt import Job
from proxy.pipeline.prompt import Prompt
from proxy.pipeline.shape.effective_limits import EffectiveLimits


def with_cap(job: Job, prompt: Prompt, effective: EffectiveLimits) -> tuple[Request, list[str]]:
    """The request to send, and the changes that its cap makes."""
    request, pool = prompt.request, effective.model.pool
    limit = effective.cap and _within_the_window(
        effective.cap, prompt, effective, job.route.settings.context_window
    )
    if pool.cache.may_be_shared and (each := _within_the_cache(prompt)):
        limit = least(limit, effective.limits.cap.lower(each) if effective.limits.cap else each)
    takes_any_cap = effective.model.traits.takes_any_cap
    is_the_rest = (
        takes_any_cap and limit == effective.cap
    )  # of the client's own cap, for a reply that goes on
    capped = (
        request if limit is None else request.capped(limit, is_for_llama=takes_any_cap, is_exact=is_the_rest)
    )
    if capped is request:
        return request, []
    change = f"cap:{request.cap or 'none'}>{capped.cap}"
    if request.cap is not None:
        return capped, [change]
    # The filter has not seen this field, and the model may know it by another name.
    capped, applied = capped.filtered(effective.rules)
    return capped, [change, *map(str, applied)]


def reply_room(prompt: Prompt, capped: Request) -> int | None:
    """The most tokens that each choice of the reply can have."""
    if capped.wants_no_reply:
        return 1  # llama-server writes one token all the same
    if capped.cap and prompt.budget and prompt.budget.reply_window:
        return max(
            min(capped.cap, prompt.budget.reply_window - prompt.count.lowest - prompt.budget.suffix), 0
        )
    return capped.cap or (prompt.reply_room and max(prompt.reply_room, 0))


def _within_the_window(
    cap: int, prompt: Prompt, effective: EffectiveLimits, configured_window: int | None
) -> int:
    """The cap, lowered as far as the room in the window requires."""
    window, count, sure_room = effective.limits.window, prompt.count, prompt.reply_room
    if window is None or sure_room is None or effective.is_truncating:
        return cap
    suffix = prompt.budget.suffix if prompt.budget else 0
    if count.tokens >= window:
        return cap  # if a prompt that seems too long is answered, its count was wrong
    if effective.adjustments.is_cap_cautious:
        return min(cap, sure_room)
    # The upstream may not enforce a window that is the setting's or a guess, so it would not correct us.
    is_imposed = window == configured_window or window != effective.stated.window
    most_room = window - (count.tokens if is_imposed else count.lowest) - suffix
    if cap <= most_room:
        return cap
    return min(cap, sure_room) if is_imposed or effective.limits.counts_cap else most_room


def _within_the_cache(prompt: Prompt) -> int | None:
    """The room for each choice in a cache that they all fill together, or None if there is only one."""
    room, choices = prompt.reply_room, prompt.request.choices
    return max(room // choices, 1) if room and room > 0 and choices > 1 else None
