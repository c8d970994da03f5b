"""Noticing a reply that will never end by itself: its words go in circles, or it repeats one call."""

from proxy.reply.draft import Draft

_SPAN = 1600  # characters at the end, nearly all of which must be repetition
_SAMPLES, _SAMPLE_SIZE = 16, 48
_MOST_NEW_SAMPLES = 1
_TIMES = 5  # that a sample must occur; a model may well draft the same code three or four times
_SEARCHED = 1 << 15
_LOOK_EVERY = 400  # characters
_MOST_CALLS, _COPIES = 32, 8


def circle_start(words: str) -> int | None:
    """Return the index at which the words begin to repeat, or None if they don't go in circles."""
    if len(words) < _SPAN:
        return None
    recent, new = words[-_SEARCHED:], 0
    starts = range(len(recent) - _SPAN, len(recent) - _SAMPLE_SIZE, _SPAN // _SAMPLES)
    repeats = []
    for sample in (recent[start : start + _SAMPLE_SIZE] for start in starts):
        has_words = any(map(str.isalpha, sample))  # the rows of a grid of numbers may well be alike
        if has_words and recent.count(sample) >= _TIMES:
            repeats.append(words.find(sample, words.find(sample) + 1))
        elif (new := new + 1) > _MOST_NEW_SAMPLES:
            return None
    return max(repeats)


class RunawayWatch:
    """Looks at a growing draft now and then, to tell whether its attempt should be stopped."""

    def __init__(self) -> None:
        self._thinking_size = self._calls = 0

    def must_stop(self, draft: Draft) -> bool:
        if draft.thinking_size >= self._thinking_size + _LOOK_EVERY:
            self._thinking_size = draft.thinking_size
            if not (draft.has_calls or draft.text) and circle_start(draft.thinking) is not None:
                return True
        if draft.call_count >= self._calls + _MOST_CALLS:
            self._calls = draft.call_count
            if len({(call.name, call.arguments) for call in draft.calls}) * _COPIES <= self._calls:
                return True
        return draft.is_derailed or draft.has_met_trigger
