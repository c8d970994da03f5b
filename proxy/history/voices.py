"""Telling the user's own words from what an agent sends in the user's name.

Agents without native tool calls return command output as user messages, and some attach files that way.
Output may be shortened and must never pass for an instruction; words and files are never shortened.
"""

import re
from collections.abc import Sequence

from proxy.history.view import Entry, History, Role, Voice

_ENDS = 600  # characters at either end of a text in which its labels are sought
_HABIT_ENTRIES = 12
_A_FEW_LINES = 150  # weight
_MORE_THAN_TYPED = 1000

_OUTPUT_LABEL = re.compile(
    r"""\s*(?: <(?:returncode|output|observation|stdout|stderr|result)[\s>]
             | <(?:tool|function|command)[_-](?:result|response|output)s?[\s>]
             | (?:observation|execution\ result|output|stdout|stderr
                 |(?:tool|command|(?:new\ )?terminal)\ (?:output|result|response)
               )s?(?:\ (?:of|from|for)\ [^\n:]{1,80})?\s*:
             | (?:exit|return)\ ?(?:code|status)\s*[:=]?\s*-?\d
             | \[[^\]\n]{1,200}\]\ result:
             | \{\s*"(?:returncode|exit_code|stdout|output)"
             | I\ ran\ this\ command: )""",
    re.IGNORECASE | re.VERBOSE,
)
_SHELL_PROMPT = re.compile(r"bash-\$\s*\Z|\[(?:Command finished with )?exit code:? -?\d+\]\s*\Z")
_NAMED_FILE = re.compile(r"^[\w./\\-]{1,300}\n(?:```|<source>)", re.MULTILINE)
_NOD = re.compile(r"(?:ok|okay|got it|understood)\b[^\n]{0,100}\Z", re.IGNORECASE)
# A fence that names a language shows code. Any other, such as a shell's or a tool's name, runs something.
_CODE_FENCE = re.compile(
    r"(?:py(?:thon)?|[jt]sx?|(?:java|type)script|java|c|cpp|c\+\+|cs(?:harp)?|go|rust|rs|ruby|php|kotlin|swift"
    r"|lua|sql|html|css|xml|ya?ml|toml|ini|diff|md|markdown|te?xt)\s",
    re.IGNORECASE,
)
_OTHER_COMMAND = re.compile(r"(?:</[\w-]+>|\}\)?|^[\w.]+\(.*\))\s*\Z|^Action(?: Input)?:", re.MULTILINE)
_PLAIN_WORD = re.compile(r"[(\"']?[^\W\d_]+(?:['\u2019-][^\W\d_]+)?[)\"'.,;:!?]*")


def voice_of(role: Role, text: str) -> Voice:
    if not text or text.isspace():
        return Voice.NONE
    if role is Role.ASSISTANT:
        return Voice.NOD if _NOD.match(text) else Voice.ACTION if _ends_in_command(text) else Voice.WORDS
    if role is not Role.USER:
        return Voice.WORDS
    if _OUTPUT_LABEL.match(text[:_ENDS]) or _SHELL_PROMPT.search(text[-_ENDS:]):
        return Voice.OUTPUT
    if _NAMED_FILE.search(text[: 2 * _ENDS]):
        return Voice.FILES
    if _plain_share(text.lstrip()[:_ENDS].partition("\n")[0]) < 0.6:
        return Voice.DATA
    is_prose = len(text) <= _ENDS or _plain_share(text[len(text) // 2 :][:_ENDS]) >= 0.6
    return Voice.WORDS if is_prose else Voice.PASTE


def _ends_in_command(text: str) -> bool:
    *before, after = text.rsplit("```", 2)
    if len(before) == 2 and len(after.strip()) < 80:
        return not _CODE_FENCE.match(before[1]) and ">>>>>>> REPLACE" not in before[1]
    return bool(_OTHER_COMMAND.search(text[-_ENDS:]))


def _plain_share(text: str) -> float:
    words = text.split()
    return sum(bool(_PLAIN_WORD.fullmatch(word)) for word in words) / max(len(words), 1)


def answers_command(history: History, index: int) -> bool:
    """Whether this user message comes where its agent would put a command's output, with no label."""
    entries = history.entries
    if index == 0 or entries[index].role is not Role.USER or entries[index - 1].voice is not Voice.ACTION:
        return False
    return history.tools.voice is Voice.NONE and Voice.OUTPUT not in _habits(entries, index)


def is_output(history: History, index: int) -> bool:
    """Whether the entry at this index is a command's output in a user message. In doubt, it is not."""
    entries, entry = history.entries, history.entries[index]
    if entry.voice is Voice.OUTPUT:
        return index > 0 and (
            entries[index - 1].role is Role.ASSISTANT or entries[index - 1].voice is entry.voice
        )
    if entry.voice in (Voice.NONE, Voice.FILES) or not answers_command(history, index):
        return False
    is_habit = entry.weight > _A_FEW_LINES and Voice.ACTION in _habits(entries, index)
    return entry.voice is Voice.DATA or is_habit or entry.weight > _MORE_THAN_TYPED


def is_paste(entry: Entry) -> bool:
    """Whether this user message is mostly a log, a listing or code."""
    return entry.role is Role.USER and entry.voice is not Voice.WORDS and entry.weight > 2 * _A_FEW_LINES


def _habits(entries: Sequence[Entry], index: int) -> list[Voice]:
    """The voices of the turns before this one."""
    return [entry.voice for entry in entries[max(index - _HABIT_ENTRIES, 0) : index - 1]]


def is_instruction(history: History, index: int) -> bool:
    """Whether this entry holds words of the user's, or of a later system message."""
    entry = history.entries[index]
    return (
        entry.role is not Role.ASSISTANT and entry.voice is not Voice.NONE and not is_output(history, index)
    )


def attachments(entries: Sequence[Entry], start: int) -> list[int]:
    """The last two messages of files that the agent has acknowledged in the model's name."""
    files = Voice.FILES  # looking a member up costs more than the rest of this loop
    found = [index for index, entry in enumerate(entries[start:-2], start) if entry.voice is files]
    return [
        index
        for index in found
        if entries[index + 1].voice is Voice.NOD
        and not entries[index + 1].calls
        and entries[index + 2].role is Role.USER
    ][-2:]
