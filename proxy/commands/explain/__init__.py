"""`elbowroom explain`: what the model got in a recorded turn, or would get for a saved request."""

from pathlib import Path

from proxy.commands.explain import recorded, saved
from proxy.errors import CommandError
from proxy.names import printable
from proxy.settings import Settings


def explain(
    path: Path,
    settings: Settings,
    window: int | None,
    api: str | None,
    *,
    as_json: bool,
    choice: recorded.Choice | None = None,
) -> str:
    try:
        path.stat()  # so that a mistyped path is reported as missing
        if not (path.is_dir() or path.suffix == ".jsonl"):
            if choice:
                raise CommandError(f"{path}: --turn needs a recording, and this is a single request")
            text = saved.explain(path, settings, window, api, as_json=as_json)
        elif window or api:
            raise CommandError(f"{path}: a recording shows what was sent, so it takes no --window or --api")
        else:
            text = recorded.explain(path, choice, as_json=as_json)
    except OSError as error:
        raise CommandError(f"{path}: {error.strerror}") from None
    return printable(text, also="\n\t")
