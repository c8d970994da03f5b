"""Files that an agent attaches for editing, as aider does: a message of files, and a canned acknowledgement.

The agent rewrites and moves the pair at each turn, and edits fail unless the model sees the files whole.
"""

import re
from collections.abc import Sequence

from proxy.history.view import Entry, Role

_NAMED_FILE = re.compile(r"^[\w./\\-]{1,300}\n(?:```|<source>)", re.MULTILINE)
_ACKNOWLEDGEMENT = re.compile(r"(?:ok|okay|got it|understood)\b[^\n]{0,100}\Z", re.IGNORECASE)


def has_files(text: str) -> bool:
    return bool(_NAMED_FILE.search(text, 0, 1200))


def is_acknowledgement(text: str) -> bool:
    return bool(_ACKNOWLEDGEMENT.match(text))


def find(entries: Sequence[Entry]) -> list[int]:
    """The indices of the last two such pairs: one for files to edit, and one for files to read."""
    found = [
        index
        for index, entry in enumerate(entries[:-2])
        if entry.has_files
        and entries[index + 1].is_acknowledgement
        and not entries[index + 1].calls
        and entries[index + 2].role is Role.USER
    ]
    return [index + half for index in found[-2:] for half in (0, 1)]
