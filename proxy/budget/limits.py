"""The limits that a request must keep to. Those from different sources are combined with `&`."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class CapLimit:
    """A cap of `refused` or more is lowered to `allowed`. A cap between the two may work, so it is sent."""

    refused: int
    allowed: int

    def lower(self, cap: int) -> int:
        return self.allowed if cap >= self.refused else cap


@dataclass(frozen=True, slots=True)
class Limits:
    window: int | None = None
    """The most tokens for the prompt and the reply together."""
    prompt: int | None = None
    """The most tokens for the prompt alone."""
    cap: CapLimit | None = None
    counts_cap: bool = False
    """Whether the upstream refuses a cap that the window has no room for. Others end the reply early."""

    def __and__(self, other: "Limits") -> "Limits":
        if other is NO_LIMITS or self is NO_LIMITS:
            return other if self is NO_LIMITS else self
        caps = [cap for cap in (self.cap, other.cap) if cap]
        return Limits(
            least(self.window, other.window),
            least(self.prompt, other.prompt),
            min(caps, key=lambda cap: cap.refused, default=None),
            self.counts_cap or other.counts_cap,
        )

    def forbids(self, prompt_tokens: int) -> bool:
        return (least(self.window, self.prompt) or prompt_tokens) < prompt_tokens


NO_LIMITS = Limits()


def least(*limits: int | None) -> int | None:
    return min((limit for limit in limits if limit is not None), default=None)
