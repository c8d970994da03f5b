"""The rejections that a changed or a later request can cure."""

from dataclasses import dataclass

from proxy.param_filter import Rule


@dataclass(frozen=True)
class Overflow:
    """The prompt, or the prompt plus the cap, exceeds the window. A size is None unless the error gave it."""

    window: int | None
    prompt_tokens: int | None
    is_input_limit: bool = False
    """Whether `window` limits the prompt alone, so that the reply has room beside it."""


@dataclass(frozen=True)
class CapTooLarge:
    """The cap exceeds the model's own output limit, whatever the prompt."""

    limit: int | None


@dataclass(frozen=True)
class PoolExhausted:
    """A KV cache that several requests share is full. It says nothing about the window."""


@dataclass(frozen=True)
class BrokenArguments:
    """The arguments of a tool call failed to parse."""


@dataclass(frozen=True)
class UnpairedCalls:
    """The history has a result with no call, or a call with no result."""


@dataclass(frozen=True)
class BrokenText:
    """The request holds half of a surrogate pair."""


@dataclass(frozen=True)
class MisplacedSystem:
    """The template takes one system message, at the start, and the prompt has another."""


@dataclass(frozen=True)
class Loading:
    """The model is still loading."""


@dataclass(frozen=True)
class RejectedParameters:
    """Optional fields were refused. Each rule changes the request that was sent."""

    rules: tuple[Rule, ...]


Diagnosis = (
    Overflow
    | CapTooLarge
    | PoolExhausted
    | BrokenArguments
    | UnpairedCalls
    | BrokenText
    | MisplacedSystem
    | Loading
    | RejectedParameters
)
