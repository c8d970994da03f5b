"""Files that an agent attaches for editing, as aider does: a message of files, and a canned acknowledgement.

The agent rewrites and moves the pair at each turn, and edits fail unless the model sees the files whole.
"""

import re

_NAMED_FILE = re.compile(r"^[\w./\\-]{1,300}\n(?:```|<source>)", re.MULTILINE)
_ACKNOWLEDGEMENT = re.compile(r"(?:ok|okay|got it|understood)\b[^\n]{0,100}\Z", re.IGNORECASE)


def has_files(text: str) -> bool:
    return bool(_NAMED_FILE.search(text, 0, 1200))


def is_acknowledgement(text: str) -> bool:
    return bool(_ACKNOWLEDGEMENT.match(text))
