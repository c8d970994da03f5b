"""The adjustment that each kind of rejection calls for. Every function here is pure."""

from dataclasses import replace

from proxy.budget.limits import CapLimit, Limits
from proxy.budget.media import LARGE_IMAGE
from proxy.pipeline.attempt import Adjustments, Attempt, Rejected
from proxy.recovery.diagnosis import BrokenArguments, CapTooLarge, Overflow, RejectedParameters
from proxy.recovery.repairs import Repair, table
from proxy.recovery.repairs.flaws.media import media_in

_SHRINK_TO = 0.75
_NEAR_THE_WINDOW = 0.6
_BAD_REQUEST = (400, 413, 422)


def adjusted(attempt: Attempt, rejected: Rejected) -> Adjustments | None:
    """The attempt's adjustments with one more for this rejection, or None if none would help."""
    adjustments, prompt, cap = attempt.adjustments, attempt.prompt, attempt.request.cap
    is_too_large = rejected.refusal is not None and rejected.refusal.is_too_large
    if rejected.search and not rejected.search.guess and not is_too_large:
        return replace(adjustments, search=rejected.search)
    match rejected.diagnosis:
        case RejectedParameters(rules):
            return replace(adjustments, rules=adjustments.rules + rules)
        case CapTooLarge(limit) if cap:
            lower = CapLimit(limit + 1, limit) if limit and limit < cap else CapLimit(cap, cap // 2)
            return replace(adjustments, stated=adjustments.stated & Limits(cap=lower))
        case Overflow() as overflow:
            return _make_room(attempt, overflow)
        case BrokenArguments() if prompt.budget and adjustments.once.window is None:
            # The history is whole by now, so this was the reply, and only a full window explains it.
            if prompt.count.tokens > _NEAR_THE_WINDOW * prompt.budget.window:
                return replace(
                    adjustments, once=adjustments.once & Limits(int(_SHRINK_TO * prompt.count.tokens))
                )
        case None if rejected.answer.status in _BAD_REQUEST and _cap_may_not_fit(attempt):
            return replace(
                adjustments, guessed=adjustments.guessed & Limits(counts_cap=True), is_cap_cautious=True
            )
        case None if is_too_large:
            return _fewer_bytes(attempt)
    return replace(adjustments, search=rejected.search) if rejected.search else None


def without_largest_medium(attempt: Attempt, overflow: Overflow) -> Adjustments | None:
    """Leave out the largest image or file, if the prompt's text alone would fit.

    The limits that were guessed for the text are dropped, since they blamed the wrong thing.
    """
    adjustments, media = attempt.adjustments, media_in(attempt.request)
    window = overflow.window or attempt.model.survey.window
    if not media or (window and _text_tokens(attempt) >= window):
        return None
    largest = max(media, key=lambda medium: medium.characters)
    stated = Limits(prompt=overflow.window) if overflow.is_input_limit else Limits(overflow.window)
    return Adjustments(
        rules=adjustments.rules,
        search=adjustments.search,
        left_out=adjustments.left_out | {Repair(table.REFUSED_MEDIUM, largest.digest)},
        stated=adjustments.stated & stated,
        rejections=adjustments.rejections,
    )


def has_medium_above_window(attempt: Attempt, overflow: Overflow) -> bool:
    """Whether the count shows one image or file to exceed the window, even if the text counts double."""
    sizes = [medium.characters for medium in media_in(attempt.request)]
    if not (sizes and overflow.window and overflow.prompt_tokens):
        return False
    return (overflow.prompt_tokens - 2 * _text_tokens(attempt)) * max(sizes) / sum(sizes) >= overflow.window


def _text_tokens(attempt: Attempt) -> int:
    history = attempt.request.history
    return history.weight - sum(map(history.media_weight, history.media))


def _fewer_bytes(attempt: Attempt) -> Adjustments:
    """Adjust to a gateway's limit on the bytes of a request. An image has very many bytes for its tokens."""
    adjustments, size = attempt.adjustments, len(attempt.request.encode())
    media = media_in(attempt.request)
    if 2 * sum(medium.characters for medium in media) < size:
        lower_limit = Limits(prompt=int(_SHRINK_TO * attempt.prompt.count.tokens))
        return replace(adjustments, guessed=adjustments.guessed & lower_limit)
    largest = max(media, key=lambda medium: medium.characters)
    images = sum(medium.is_image for medium in media)
    if images > 1 and largest.is_image and 2 * largest.characters < size:
        return replace(
            adjustments, left_out=adjustments.left_out | {Repair(table.TOO_MANY_IMAGES, images // 2)}
        )
    return replace(
        adjustments, left_out=adjustments.left_out | {Repair(table.REFUSED_MEDIUM, largest.digest)}
    )


def _make_room(attempt: Attempt, overflow: Overflow) -> Adjustments:
    """Adjust to an overflow: by the numbers in the error if they explain it, and otherwise by a guess."""
    prompt, named, cap = attempt.prompt, overflow.window, attempt.request.cap or 0
    size, adjustments = overflow.prompt_tokens or prompt.count.tokens, attempt.adjustments
    if overflow.is_input_limit:
        cap, adjustments = 0, replace(adjustments, stated=adjustments.stated & Limits(prompt=named))
    else:
        stated = Limits(named, counts_cap=cap > 0 and size < (named or 0))
        guessed = Limits(counts_cap=named is None and _cap_may_not_fit(attempt))
        adjustments = replace(
            adjustments,
            stated=adjustments.stated & stated,
            guessed=adjustments.guessed & guessed,
            is_cap_cautious=True,
        )
    if overflow.prompt_tokens:
        counted = prompt.estimator.after(attempt.request.history, size, named)
        adjustments = replace(adjustments, anchor=counted.anchor, media_cost=None)
    tells_more = overflow.prompt_tokens or prompt.budget is None or (named or 0) < prompt.budget.window
    if (named and tells_more and size + max(cap, 1) > named) or (cap and _cap_may_not_fit(attempt)):
        return adjustments  # these numbers explain the overflow, so the next attempt's budget will cure it
    if prompt.count.new_media and not overflow.prompt_tokens and adjustments.media_cost is None:
        # Media of unknown cost are the likeliest cause, so they get enough of the blame to explain it.
        window = named or (prompt.budget.window if prompt.budget else 0)
        assumed, items = prompt.estimator.media.assumed, prompt.count.new_media
        cost = max(assumed + int(window / _SHRINK_TO - size) // items, LARGE_IMAGE)
        size, adjustments = size + items * (cost - assumed), replace(adjustments, media_cost=cost)
        if window:
            return adjustments
    if cap > 8 * size:  # the cap takes nearly all the room, so a shorter prompt would not help
        return replace(adjustments, once=adjustments.once & Limits(cap=CapLimit(cap, cap // 4)))
    lower_limit = Limits(int(_SHRINK_TO * size))
    if named:  # the window is known, so it was the estimate that was wrong, and the reply will correct it
        return replace(adjustments, once=adjustments.once & lower_limit)
    return replace(adjustments, guessed=adjustments.guessed & lower_limit)


def _cap_may_not_fit(attempt: Attempt) -> bool:
    """Whether the cap was given the benefit of the doubt about the prompt's size."""
    cap, room = attempt.request.cap, attempt.prompt.reply_room
    return not attempt.adjustments.is_cap_cautious and cap is not None and room is not None and cap > room > 0
