"""A history that an agent has written into one message, to have it summarised.

The summary will replace the agent's history, so the message is read as that history and thinned like one.
"""

import re
from dataclasses import replace
from itertools import pairwise

from proxy.compactor.clip import Gap, joined
from proxy.compactor.cut import Cut, Fate, Place
from proxy.history.agents import TRANSCRIPT_END, TRANSCRIPT_LABEL
from proxy.history.entry import entry_of
from proxy.history.markers import LEFT_OUT
from proxy.history.timeline import Timeline
from proxy.history.view import History, Kind, Part, Role

_TOOL = re.compile(r"[\w.:-]{1,80}(?=\()")
_REQUEST = 2000  # characters at the end, in which an agent that we don't know says what it wants


class Transcript:
    """A message that holds a whole history. `timeline` is that history, and `place` is the message's."""

    def __init__(self, timeline: Timeline, place: Place, text: str) -> None:
        self.place = place
        labels = list(TRANSCRIPT_LABEL.finditer(text))
        endings = [found.start() for found in TRANSCRIPT_END.finditer(text, labels[-1].end())]
        end = endings[-1] if endings else max(len(text) - _REQUEST, labels[-1].end())
        bounds = [*(label.start() for label in labels), end]
        self._spans = [(label.end(), stop) for label, stop in zip(labels, bounds[1:], strict=True)]
        self._bounds = list(pairwise(bounds))
        read = [_read(label[1], text[slice(*span)]) for label, span in zip(labels, self._spans, strict=True)]
        history = timeline.history
        entries = [
            replace(entry_of(role, [part], len), weight=history.weigh(text[slice(*bound)]))
            for (role, part), bound in zip(read, self._bounds, strict=True)
        ]
        no_tools = entry_of(Role.SYSTEM, [], history.weigh)
        self.timeline = Timeline(
            History(no_tools, (), entries, lambda at: [read[at][1]], history.weigh, True)
        )
        self.frame = history.weight - history.fixed_weight - history.weigh(text[bounds[0] : bounds[-1]])
        """The weight of the request's messages outside the transcript."""

    @classmethod
    def of(cls, timeline: Timeline) -> "Transcript | None":
        """Find the transcript in a request that has only one step."""
        for position in range(len(timeline) if len(timeline.steps) == 1 else 0):
            for number, part in enumerate(timeline.history.parts(timeline.indices[position])):
                labels = TRANSCRIPT_LABEL.findall(part.text) if part.path else []
                if len(labels) > 3 and any(label.startswith("Assistant") for label in labels):
                    return cls(timeline, (position, number), part.text)
        return None

    def gaps(self, cut: Cut) -> tuple[Gap, ...]:
        """Translate a cut of the inner history into gaps in the message."""
        inside = {position: spans for step in cut.steps for (position, _), spans in step.gaps.items()}
        gaps: list[Gap] = []
        for position, (fate, _) in enumerate(cut.fates()):
            index = self.timeline.indices[position]
            offset = self._spans[index][0]
            own = [
                Gap(offset + start, offset + stop, marker) for start, stop, marker in inside.get(position, ())
            ]
            gaps += [Gap(*self._bounds[index], LEFT_OUT)] if fate is Fate.GONE else own
        return joined(gaps)


def _read(label: str, text: str) -> tuple[Role, Part]:
    if "call" in label:
        tool = _TOOL.match(text)
        return Role.ASSISTANT, Part(Kind.FREEFORM_CALL, text, ("text",), tool=tool[0] if tool else "call")
    if label.startswith("Tool"):
        return Role.TOOL, Part(Kind.RESULT, text, ("text",), failed="error" in label)
    role = Role[label.split()[0].upper()]
    is_reasoning = role is Role.ASSISTANT and " " in label
    return role, Part(Kind.REASONING if is_reasoning else Kind.TEXT, text, ("text",))
