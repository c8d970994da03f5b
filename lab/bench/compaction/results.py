"""Raw results, one JSON file per contender, and the scores that come from them.

failed    turns not answered with 200
cramped   turns whose prompt or cap left the reply less than min(4096, window / 4) tokens
prefill   tokens the server had to process, given its prompt cache, over what an endless window needs

On the turns whose history no longer fits, how much of each need the prompt meets:

ask       the user's latest typed words, whole
words     the user's earlier typed messages of up to 1,000 characters, whole
referent  the assistant's message that a short message of the user's answers
plan      the latest todo list while it has open items, and an approved plan while it is carried out
recent    the two steps before the newest, whole, where the three together are under 16,000 characters
edit      the old text of each edit in the recorded reply, in one piece
copy      the 8-word runs that the recorded reply copies from the history
recall    the paths and identifiers that the recorded reply takes from the history. A bare list of names
          would raise it and help no model: read `last_prompt` too.
newest    the newest message whole (its end, if it is over a quarter of the window)

Failed turns and shortened results lower `prefill`. Four fifths of a referent count as the whole. The recorded
replies were written with the whole history in view, so `edit`, `copy` and `recall` favour recent output.
"""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, ValidationError

from lab.cache import LabError

NEEDS = ("ask", "words", "referent", "plan", "recent", "edit", "copy", "recall", "newest")


class Setup(BaseModel):
    """The options of a run. Results can be compared only if their setups are equal."""

    window: int
    template: str
    cap: int | None
    system_tokens: int
    output_as_user: bool
    transcripts: list[str]

    def describe(self) -> str:
        folders = sorted({Path(name).parent.as_posix() for name in self.transcripts} - {"."})
        parts = (
            f"window {self.window}",
            f"template {self.template}",
            self.cap and f"cap {self.cap}",
            self.system_tokens and f"{self.system_tokens} more tokens of system prompt",
            self.output_as_user and "output as user messages",
            f"transcripts: {len(self.transcripts)}" + (f" ({', '.join(folders)})" if folders else ""),
        )
        return ", ".join(part for part in parts if part)

    def slug(self) -> str:
        return f"{self.window}-{hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:8]}"


class Outcome(BaseModel, extra="forbid"):
    """The result of one turn."""

    tokens: int | None  # none on a failed turn
    cramped: bool
    met: dict[str, list[float]] = {}  # by figure, the share met of each need


class Replayed(BaseModel):
    transcript: str
    turns: list[Outcome]
    prefilled: int
    ideal_prefill: int
    last_prompt: str


class Result(BaseModel):
    title: str
    setup: Setup
    transcripts: list[Replayed]


def save(folder: Path, contender: str, result: Result) -> None:
    draft = folder / f"{contender}.part"
    draft.write_text(result.model_dump_json(exclude_defaults=True), encoding="utf-8")
    draft.replace(folder / f"{contender}.json")


def load(folder: Path, contenders: Sequence[str], setup: Setup) -> list[Result]:
    """Return the saved results of those contenders that have one."""
    results = []
    for path in filter(Path.exists, (folder / f"{contender}.json" for contender in contenders)):
        try:
            result = Result.model_validate_json(path.read_bytes())
        except ValidationError as error:
            raise LabError(f"{path} is not a result of this benchmark; choose another --out") from error
        if result.setup != setup:
            raise LabError(f"{path} was measured with {result.setup.describe()}; choose another --out")
        results.append(result)
    return results


def scores(transcripts: Sequence[Replayed]) -> dict[str, str]:
    turns = [turn for transcript in transcripts for turn in transcript.turns]
    met = {need: [share for turn in turns for share in turn.met.get(need, [])] for need in NEEDS}
    return {
        "turns": str(len(turns)),
        "failed": str(sum(turn.tokens is None for turn in turns)),
        "cramped": str(sum(turn.cramped for turn in turns)),
        **{need: _ratio(sum(shares), len(shares)) for need, shares in met.items()},
        "prefill": _ratio(sum(t.prefilled for t in transcripts), sum(t.ideal_prefill for t in transcripts)),
    }


def _ratio(part: float, whole: int) -> str:
    return f"{part / whole:.3f}" if whole else "n/a"
