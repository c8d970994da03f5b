"""A provider with quirks, as one act for the mock upstream. Its answer depends on the request alone."""

from dataclasses import dataclass, field

from tests.support import acts, flawed
from tests.support.wires import assistant, user, words

BETA = {"anthropic-beta": "effort-2026"}
NO_NUMBER = "Input is too long."


@dataclass(frozen=True)
class Key:
    """The limits of one API key."""

    window: int | None = None
    reply_limit: int | None = None


@dataclass(frozen=True)
class Provider:
    window: int
    overflow: str = "numbers"
    """What it does with a long prompt: `numbers`, `no number`, `input limit` or `truncates`."""
    counts_cap: bool = False
    """Whether the provider refuses a cap that the window has no room for."""
    names_reply_limit: bool = True
    rate: float = 1
    reports_usage: bool = True
    longest_reply: int = 4
    keys: dict[str, Key] = field(default_factory=dict)

    @property
    def shares_window(self):
        return self.overflow in ("numbers", "no number")

    def tokens(self, request):
        """Count the prompt. Each image states its cost in its data, where only this provider reads it."""
        media = sum(int(rest.partition("-")[0]) for rest in request.prompt.split("COSTS-")[1:])
        return round(self.rate * request.tokens) + media

    def __call__(self, request):
        key = self.keys.get(request.headers.get("x-api-key"), Key())
        window, size, cap = min(key.window or self.window, self.window), self.tokens(request), request.cap
        if "effort" in request.json and not BETA.items() <= request.headers.items():
            return acts.unknown_parameter("effort")
        if cap and cap > (key.reply_limit or cap):
            most = f" This model supports at most {key.reply_limit} completion tokens."
            return acts.reject(f"{request.kind.cap} is too large.{most * self.names_reply_limit}")
        needed = size + ((cap or 1) if self.counts_cap else 1) * self.shares_window
        if needed > window and self.overflow != "truncates":
            return acts.reject(self._complaint(window, size, cap or 0))
        room = window - size if self.shares_window else self.longest_reply
        written = min(self.longest_reply, room, room if cap is None else cap)
        prompt = min(size, window) if self.reports_usage else None
        return acts.reply(
            f"{written} tokens", prompt=prompt, written=written, cut_off=written < self.longest_reply
        )

    def _complaint(self, window, size, cap):
        return {
            "numbers": f"This model's maximum context length is {window} tokens. However, you requested "
            f"{size + cap} tokens ({size} in the messages, {cap} in the completion).",
            "input limit": f"Input tokens exceed the configured limit of {window} tokens. Your messages "
            f"resulted in {size} tokens.",
            "no number": NO_NUMBER,
        }[self.overflow]


def written(wire, answer):
    """Return the number of tokens in a `Provider`'s reply, which the reply's text states."""
    return int(wire.text(answer).split()[0])


def showing(wire, text, costs, first=0):
    """Return a user's message with one image for each of these costs in tokens, numbered from `first`."""
    images = [flawed.picture(wire, f"COSTS-{cost}-{number}") for number, cost in enumerate(costs, first)]
    return user([flawed.text(wire, text), *images])


def chat(name, turns, size):
    """Return a conversation with `turns` short messages of the user's, and replies of `size` words."""
    history = [user(f"The task of {name}")]
    for turn in range(1, turns):
        history += [assistant(f"Part {turn}: {words(size)}"), user(f"Go on to part {turn + 1}")]
    return history
