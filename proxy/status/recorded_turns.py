"""A recorded turn as JSON. This is the only part of the status page that holds prompt text.

With client keys, only the key that made a conversation may read it. Without them, the reader must show the
secret that is kept in the recording's folder.
"""

import asyncio
import shlex
from dataclasses import dataclass
from pathlib import Path

from proxy.compactor.description import Message, Run
from proxy.conversation.conversations import Conversation
from proxy.conversation.cut_history import CutMap
from proxy.errors import Failure
from proxy.recording import page_secret
from proxy.recording.file_format import Unreadable
from proxy.recording.reading import damage_as_unreadable
from proxy.recording.recorder import Recorder
from proxy.recording.turn import RecordedTurn, beginning_of, prompt_of, tools_of
from proxy.status import cuts, schema

_FLUSH_SECONDS = 2
_BEGINNING_CHARACTERS = 80
_NEEDS_THE_SECRET = (
    "Recorded text is private. Open the link that Elbowroom printed when it started, or add #secret= to this "
    f"page's address, followed by the contents of the file {page_secret.FILE_NAME} in the recording's folder."
)


@dataclass(frozen=True)
class Credentials:
    key_name: str | None
    """The name of the reader's client key. It is None only if the proxy has no client keys."""
    secret: str | None
    origin: str | None
    """The Origin header, which the status page itself does not send."""


async def read_turn(
    recorder: Recorder, conversation: Conversation, turn: int, credentials: Credentials
) -> schema.RecordedTurn:
    """Give the last request that was made for this turn, or raise a Failure."""
    if (recording := recorder.recordings.get(conversation)) is None:
        raise _not_recorded(turn)
    if credentials.origin is not None:
        raise Failure(403, "not_yours", "Other pages may not read a recording.")
    if credentials.key_name != recording.key_name:
        raise Failure(403, "not_yours", "Only the key that made this conversation may read its text.")
    if credentials.key_name is None:
        is_owner = await asyncio.to_thread(page_secret.matches, recorder.root, credentials.secret)
        if not is_owner:
            raise Failure(403, "not_yours", _NEEDS_THE_SECRET)
    await asyncio.to_thread(recorder.flush, _FLUSH_SECONDS)
    return await asyncio.to_thread(_read, recording.folder, turn)


def _read(folder: Path, turn: int) -> schema.RecordedTurn:
    try:
        with damage_as_unreadable():
            if requests := RecordedTurn.find(folder, turn):
                return _published(requests[-1], len(requests), folder)
    except (OSError, Unreadable):
        pass
    raise _not_recorded(turn)


def _not_recorded(turn: int) -> Failure:
    return Failure(404, "not_found", f"Turn {turn} is not in the recording. The oldest turns go first.")


def _published(turn: RecordedTurn, requests: int, folder: Path) -> schema.RecordedTurn:
    entry, attempt, sent = turn.entry, turn.attempt, turn.sent
    return schema.RecordedTurn(
        turn=entry.turn,
        time=entry.time,
        error=entry.error,
        reply=entry.reply,
        server=attempt.server if attempt else None,
        retry=attempt.retry if attempt else None,
        changes=attempt.changes if attempt else None,
        window=attempt.window if attempt else None,
        tokens=attempt.tokens if attempt else None,
        requests=requests,
        attempts=len(entry.attempts),
        difference=turn.difference,
        files=[schema.FileFate(path, fate.name.lower()) for path, fate in turn.files.items()],
        messages=[_message(turn, row) for row in CutMap.of(turn.messages).rows] if sent else [],
        tools=tools_of(sent) if sent else "",
        prompt=[schema.PromptMessage(role, text) for role, text in prompt_of(sent)] if sent else [],
        command=f"elbowroom explain {shlex.quote(str(folder))} --turn {entry.turn}",
    )


def _message(turn: RecordedTurn, row: Message | Run) -> schema.RecordedMessage:
    message = schema.RecordedMessage(**vars(cuts.message_row(row)))
    if isinstance(row, Message):
        message.files = turn.paths.get(row.number, [])
        message.begins = beginning_of(turn.request.history, row.number - 1, _BEGINNING_CHARACTERS)
    return message
