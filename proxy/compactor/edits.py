"""Applying a cut: the edits that turn the client's history into the prompt."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from proxy.compactor import clip
from proxy.history import markers
from proxy.history.timeline import Timeline
from proxy.history.view import CALLS, Change, Edit, Kind, Part, Role

if TYPE_CHECKING:
    from proxy.compactor.cut import Cut, Excerpt, KeptStep


def edits_of(cut: Cut, timeline: Timeline, end: int | None) -> list[Edit]:
    """List the entries that the prompt holds under this cut, up to the index `end`, with their changes."""
    history, indices, changes = timeline.history, timeline.indices, _Changes(timeline, cut)
    kept = [*range(history.start), *history.pinned, *indices[cut.made_at :]]
    kept += (indices[at] for step in cut.steps for at in range(step.start, step.stop) if at not in step.gone)
    after_no_reply = {indices[at + 1] for step in cut.steps for at in step.gone if at + 1 < step.stop}
    found: list[int | Change] = []
    waiting: list[int] = []  # roles alternate only if attached files stand just before a user's message
    for index in sorted(index for index in kept if end is None or index < end):
        if index in history.attachments:
            waiting.append(index)
            continue
        if waiting and history.entries[index].role is Role.USER:
            found += waiting
            waiting = []
        if index in after_no_reply and found and (joined := changes.joined(found[-1], index)):
            found[-1] = joined
        else:
            found.append(changes.of(index))
    return [*found, *waiting]


class _Changes:
    """What a cut changes in each entry that stays."""

    def __init__(self, timeline: Timeline, cut: Cut) -> None:
        self._timeline = timeline
        self._texts: dict[int, dict[int, str | None]] = {}
        """The new text of each changed part, by the entry's index and the part's number."""
        self._results: dict[int, frozenset[str]] = {}
        """The call ids of the results that go, by the entry's index."""
        for step in cut.steps:
            self._shorten(step)
        # The legend must follow any compaction of the provider's, which reads nothing before that.
        read = (step for step in cut.steps if timeline.entries[step.stop - 1].weight)
        if (first := next(read, None)) and (cut.gone or cut.shortened):
            self._append(first, markers.LEGEND)
        for position, excerpts in cut.excerpts:
            self._prepend(position, markers.excerpts(self._quoted(excerpts)))
        for step in cut.steps:
            self._append(step, step.record)
        if cut.summary:
            before = [step for step in cut.steps if step.stop <= cut.summary_end] or cut.steps[:1]
            self._append(before[-1], markers.notes(cut.summary))

    def of(self, index: int) -> int | Change:
        if index not in self._texts:
            return index
        return Change(index, self._texts[index], self._results.get(index, frozenset()))

    def joined(self, before: int | Change, index: int) -> Change | None:
        """Join two user messages if the reply between them is gone. Strict templates refuse two in a row."""
        change = before if isinstance(before, Change) else Change(before)
        earlier, parts = self._users_parts(change.index), self._users_parts(index)
        if not (earlier and parts) or any(part.kind is not Kind.TEXT for part in parts.values()):
            return None
        words = "\n".join(
            self._texts.get(index, {}).get(number) or part.text for number, part in parts.items()
        )
        return replace(change, suffix=f"{change.suffix}\n\n{words}" if change.suffix else words)

    def _users_parts(self, index: int) -> dict[int, Part]:
        """Return the parts that stay of an entry, by their numbers, or none if it is no user's message."""
        history, gone = self._timeline.history, self._results.get(index, frozenset())
        parts = {
            n: part for n, part in enumerate(history.parts(index)) if not (gone and part.call_id in gone)
        }
        has_results = any(part.kind is Kind.RESULT for part in parts.values())
        return parts if history.entries[index].role in (Role.USER, Role.TOOL) and not has_results else {}

    def _parts(self, position: int) -> Sequence[Part]:
        return self._timeline.history.parts(self._timeline.indices[position])

    def _new_texts(self, position: int) -> dict[int, str | None]:
        return self._texts.setdefault(self._timeline.indices[position], {})

    def _shorten(self, step: KeptStep) -> None:
        for (position, number), gaps in step.gaps.items():
            for part in self._parts(position)[number : number + 1]:
                is_medium = part.kind is Kind.MEDIA
                self._new_texts(position)[number] = (
                    gaps[0].marker if is_medium else clip.without(part.text, gaps)
                )
        for position, number in step.gone_parts:
            own, index = self._new_texts(position), self._timeline.indices[position]
            for part in self._parts(position)[number : number + 1]:
                if part.kind in CALLS:
                    own[number] = None
                else:
                    self._results[index] = self._results.get(index, frozenset()) | {part.call_id}
        for position in range(step.start, step.stop):
            if Kind.SIGNED in self._timeline.entries[position].kinds:  # a cut voids the signature
                parts = enumerate(self._parts(position))
                self._new_texts(position).update({n: "" for n, part in parts if part.kind is Kind.SIGNED})

    def _append(self, step: KeptStep, text: str) -> None:
        """Add a marker to the step's last text, but never to the assistant's, which the model would copy."""
        for position in reversed(range(step.start, step.stop) if text else ()):
            if self._timeline.entries[position].role is Role.ASSISTANT:
                return
            for number, part in reversed(list(enumerate(self._parts(position)))):
                is_text = part.path and (part.kind is not Kind.MEDIA or number in self._new_texts(position))
                if is_text and position not in step.gone and (position, number) not in step.gone_parts:
                    self._new_texts(position)[number] = (
                        f"{self._new_texts(position).get(number, part.text)}\n\n{text}"
                    )
                    return

    def _prepend(self, position: int, text: str) -> None:
        """Put a text before the user's own words, since a model answers what it has read last."""
        parts = [(number, part) for number, part in enumerate(self._parts(position)) if part.path]
        texts = [each for each in parts if each[1].kind is Kind.TEXT][:1]
        for number, part in texts or [each for each in parts if each[1].kind is Kind.RESULT][-1:]:
            self._new_texts(position)[number] = (
                f"{text}\n\n{self._new_texts(position).get(number, part.text)}"
            )

    def _quoted(self, excerpts: tuple[Excerpt, ...]) -> Iterator[str]:
        for excerpt in excerpts:
            position, number = excerpt.place
            for part in self._parts(position)[number : number + 1]:
                role = self._timeline.entries[position].role
                author = "user" if role is Role.TOOL else role.name.lower()
                label = "Tool result" if part.kind is Kind.RESULT else f"{author.title()} message"
                label = "Part of a call" if part.kind in CALLS else label
                yield f"{label}:\n{clip.fenced(part.text[slice(*excerpt.span)].strip())}"
