"""The `Evidence` that a signature reads, and `wording`, the notation in which errors' words are written."""

import re
from dataclasses import dataclass

from proxy.param_filter import Fields
from proxy.param_filter.paths import Json
from proxy.recovery.diagnosis.error_body import ErrorBody

# A count of tokens, as opposed to the digits in a model's name, a version or a request's id.
NUMBER = r"(?<![\w./-])(?:\d{1,3}(?:,\d{3}){1,2}|\d{1,9})(?![\w/-]|[.,]\d)"


@dataclass(frozen=True)
class Evidence:
    """An error and the request that caused it. `text` holds the error's messages without any quotations."""

    error: ErrorBody
    text: str
    sent: Json
    fields: Fields

    @property
    def caps(self) -> list[int]:
        """The reply caps that were sent, whether or not they are valid."""
        return [cap for name in self.fields.caps if type(cap := self.sent.get(name)) is int]


def wording(*phrases: str) -> re.Pattern[str]:
    """Return a pattern for any of the phrases, in any letter case.

    In a phrase, `#` is a number to capture, `%` is one to skip, and ` ~ ` is a few words of the same
    sentence. Give a phrase one such gap at most, so that it can't backtrack for long.
    """
    pattern = "|".join(f"(?:{phrase})" for phrase in phrases)
    pattern = pattern.replace(" ~ ", r"(?:[^.\n]|\.(?=\S)){0,100}?")
    return re.compile(pattern.replace("#", f"({NUMBER})").replace("%", NUMBER), re.IGNORECASE | re.MULTILINE)
