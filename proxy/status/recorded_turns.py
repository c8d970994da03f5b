"""A recorded turn as JSON. Unlike the rest of the status page it holds text, so only its owner gets it."""

import asyncio
import re
import shlex
from dataclasses import dataclass

from starlette.types import Scope

from proxy.compactor.clip import one_line
from proxy.conversation.conversations import Conversation
from proxy.conversation.cut_history import CutMap
from proxy.dialects.jsontree import Json
from proxy.errors import Failure
from proxy.recording.file_format import Unreadable
from proxy.recording.reading import damage_noticed
from proxy.recording.recorder import Kept, Recorder
from proxy.recording.turn import RecordedTurn, prompt_of, text_of, tools_of
from proxy.settings import Settings
from proxy.status import cuts

_THIS_MACHINE = re.compile(rb"(?:localhost|127\.[\d.]+|\[::1\])(?::\d+)?", re.IGNORECASE)
_FLUSH_SECONDS = 2
_BEGINNING = 80  # characters


@dataclass(frozen=True)
class Turns:
    settings: Settings
    recorder: Recorder

    async def get(self, conversation: Conversation, turn: int, scope: Scope) -> Json:
        """The last request that was made for this turn. Raises a Failure."""
        if (kept := self.recorder.kept.get(conversation)) is None:
            raise _missing(turn)
        self._refuse_others(kept, scope)
        return await asyncio.to_thread(self._read, kept, turn)

    def _refuse_others(self, kept: Kept, scope: Scope) -> None:
        """With no keys, the owner is whoever is at this machine. A page in `allowed_origins` never is."""
        headers = dict(scope["headers"])
        is_here = self.settings.is_local and _THIS_MACHINE.fullmatch(headers.get(b"host", b""))
        if scope["key_name"] != kept.key_name:
            raise Failure(403, "not_yours", "Only the key that made this conversation may read its text.")
        if b"origin" in headers or not (kept.key_name or is_here):
            message = "With no client_keys, only this machine may read a recording. Use elbowroom explain."
            raise Failure(403, "not_yours", "Other pages may not read a recording." if is_here else message)

    def _read(self, kept: Kept, turn: int) -> Json:
        self.recorder.flush(_FLUSH_SECONDS)
        try:
            with damage_noticed():
                if found := RecordedTurn.find(kept.folder, turn):
                    command = f"elbowroom explain {shlex.quote(str(kept.folder))} --turn {turn}"
                    return _as_json(found[-1]) | {"requests": len(found), "command": command}
        except (OSError, Unreadable):
            pass
        raise _missing(turn)


def _missing(turn: int) -> Failure:
    return Failure(404, "not_found", f"Turn {turn} is not in the recording. The oldest turns go first.")


def _as_json(turn: RecordedTurn) -> Json:
    entry, attempt, sent = turn.entry, turn.attempt or {}, turn.sent
    messages = [cuts.row(row) for row in CutMap.of(turn.messages).rows] if sent else []
    for message in messages:
        if message["role"]:
            message["files"] = turn.paths.get(message["number"], [])
            message["begins"] = one_line(
                text_of(turn.request.history, message["number"] - 1)[:400], _BEGINNING
            )
    return {
        **{name: entry[name] for name in ("turn", "time", "error", "reply")},
        **{name: attempt.get(name) for name in ("server", "retry", "changes", "window", "tokens")},
        "attempts": len(entry["attempts"]),
        "difference": turn.difference and turn.difference._asdict(),
        "files": [{"path": path, "fate": fate.name.lower()} for path, fate in turn.files.items()],
        "messages": messages,
        "tools": tools_of(sent) if sent else "",
        "prompt": [{"role": role, "text": text} for role, text in prompt_of(sent)] if sent else [],
    }
