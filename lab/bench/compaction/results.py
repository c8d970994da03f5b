"""Raw results, one JSON file per contender, and the scores that come from them.

failed    turns not answered with 200
cramped   turns whose prompt or cap left the reply less than min(4096, window / 4) tokens
prefill   tokens the server had to process, given its prompt cache, over what an endless window needs

On the turns whose history no longer fits, judged on the prompt as the template renders it:

recall    of the paths and identifiers that the recorded next reply uses and that the history held, the
          share still there. A bare list of names would raise it and help no model: read `last_prompt` too.
newest    the share that hold the newest message whole (its end, if it is over a quarter of the window)
task      the share that hold the first user message whole
"""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import BaseModel, ValidationError

from lab.cache import LabError

COLUMNS = ("turns", "failed", "cramped", "prefill", "recall", "newest", "task")


class Setup(BaseModel):
    """Results can be compared only if this is equal."""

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


class Outcome(BaseModel):
    """One turn. The fields after `over` count only if it is set."""

    tokens: int | None  # none on a failed turn
    cramped: bool
    over: bool = False
    needed: int = 0
    missed: list[str] = []
    newest: bool = False
    task: bool = False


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
    """The saved results of those contenders that have one."""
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
    over = [turn for turn in turns if turn.over]
    needed = sum(turn.needed for turn in over)
    return {
        "turns": str(len(turns)),
        "failed": str(sum(turn.tokens is None for turn in turns)),
        "cramped": str(sum(turn.cramped for turn in turns)),
        "prefill": _share(sum(t.prefilled for t in transcripts), sum(t.ideal_prefill for t in transcripts)),
        "recall": _share(needed - sum(len(turn.missed) for turn in over), needed),
        "newest": _share(sum(turn.newest for turn in over), len(over)),
        "task": _share(sum(turn.task for turn in over), len(over)),
    }


def _share(part: int, whole: int) -> str:
    return f"{part / whole:.3f}" if whole else "n/a"


def table(rows: Mapping[str, Sequence[Replayed]]) -> str:
    """Markdown, with one line of scores for each named group of transcripts."""
    lines = [["", *COLUMNS], ["---", *("---:" for _ in COLUMNS)]]
    lines += [[name, *scores(transcripts).values()] for name, transcripts in rows.items()]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
