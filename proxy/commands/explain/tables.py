"""The parts of `explain` that are the same for a recorded turn and for a saved request."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from proxy.compactor.description import Message, Run, folded
from proxy.history.timeline import Timeline
from proxy.recording.turn import beginning_of


def fates(timeline: Timeline, messages: Sequence[Message], paths: Mapping[int, list[str]]) -> Iterator[str]:
    """Yield a table of each message's fate. `paths` has the files that each message shows, by its number."""
    yield _row("Message", "Fate", "Why", "Role", "Tokens", "Begins")
    for row in folded(messages):
        fate = row.fate.name.lower() if row.fate else ""
        if isinstance(row, Run):
            yield _row("...", fate, "", "", row.tokens, f"({row.count} more messages)")
        else:
            files = "".join(f"({path}) " for path in paths.get(row.number, ()))
            text = beginning_of(timeline.history, row.number - 1, 60, prefix=files)
            why = row.reason.name.lower() if row.reason else ""
            yield _row(row.number, fate, why, row.role.name.lower(), row.tokens, text)


def conversation(messages: Iterable[tuple[str, str]]) -> Iterator[str]:
    for role, text in messages:
        yield f"\n--- {role}\n{text}"


def _row(number: int | str, fate: str, why: str, role: str, tokens: int | str, text: str) -> str:
    return f"{number:>7}  {fate:<11}{why:<8}{role:<10}{tokens:>7}  {text}"
