"""The cap that goes with a prompt. Every function here is pure.

Too low a cap ends a reply early for good, while one that is too high costs a replay at worst. So a cap has
the benefit of any doubt about the prompt's size, until the upstream has refused one.
"""

from proxy.budget.limits import Limits
from proxy.pipeline.fitting import Prompt


def cap_for_window(cap: int, prompt: Prompt, limits: Limits, *, is_cautious: bool, is_imposed: bool) -> int:
    """The cap, within what the window leaves.

    `is_imposed` is for a window that the upstream may not enforce: one from the settings, or a guess.
    """
    window, count, sure_room = limits.window, prompt.count, prompt.reply_room
    if window is None or sure_room is None or count.tokens >= window:
        return cap  # if a prompt that seems too long is answered, its count was wrong
    if is_cautious:
        return min(cap, sure_room)
    most_room = window - (count.tokens if is_imposed else count.lowest)
    if cap <= most_room:
        return cap
    return min(cap, sure_room) if is_imposed or limits.counts_cap else most_room


def cap_for_shared_cache(prompt: Prompt, share: int | None) -> int | None:
    """The room for each choice in a cache that they all fill together, or None if one has all of it.

    `share` is this conversation's part of the cache while others are active.
    """
    room, choices = prompt.reply_room, prompt.request.choices
    if prompt.budget is None or room is None:
        return None
    each = room // choices
    if share is not None:
        each = min(each, max((share - prompt.count.highest) // choices, prompt.budget.reserve))
    return each if each < room else None
