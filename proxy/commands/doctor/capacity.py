"""The checks of a window and a number of slots. Nothing here asks the upstream."""

from collections.abc import Iterator, Mapping

from proxy.admission.cache_kind import DEFAULT_SLOTS, CacheKind
from proxy.budget.reserve import Budget, Policy
from proxy.commands.connect.clients import AGENTS
from proxy.commands.doctor.findings import Finding, fix, in_words, note, ok
from proxy.settings import RouteSettings
from proxy.settings.overruled import overruled
from proxy.upstream.kinds import ServerKind

_LEAST_ROOM = 4000  # tokens: one file of some 300 lines, and a few steps beside it


def check_windows(
    route: RouteSettings, windows: Mapping[str, int | None], kind: ServerKind
) -> Iterator[Finding]:
    """Check the windows that the upstream gives for its models against the settings and the agents."""
    known = {name: window for name, window in windows.items() if window}
    configured = route.context_window
    if configured and (smaller := [name for name, window in known.items() if window < configured]):
        least = min(known.values())
        yield fix(
            f"context_window is {configured:,}, but {in_words(smaller)} can take only {least:,} tokens.",
            f"Remove context_window, or set it to {least} or less.",
        )
    elif configured:
        beside = f" The upstream reports {_span(known)}." if known else ""
        yield ok(f"The window is {configured:,} tokens, as configured.{beside}")
    else:
        if known:
            yield ok(f"The window is {_span(known)} tokens.")
        if unknown := [name for name in windows if name not in known] if windows else ["its models"]:
            yield note(
                f"The upstream gives no window for {in_words(unknown)}, so nothing is compacted until it "
                "reports an overflow.",
                "Set context_window, above all for a server that truncates a prompt in silence.",
            )
    if window := min(filter(None, (configured, *known.values())), default=None):
        if window == configured:
            remedy = "Raise context_window, and the server's window with it, to {}"
        else:
            remedy = kind.how_to_enlarge
        yield from _check_room(route, window, remedy)


def _span(windows: Mapping[str, int]) -> str:
    least, most = min(windows.values()), max(windows.values())
    return f"{least:,}" if least == most else f"{least:,} to {most:,}"


class Room:
    """What a window leaves an agent for its task and history, beside its fixed part and the reserve."""

    def __init__(self, agent: str, route: RouteSettings, window: int) -> None:
        policy = Policy(route.completion_reserve_tokens, route.compaction_threshold)
        budget = Budget.of(policy, window, AGENTS[agent].fixed, None).around(0)
        self.tokens = max(budget.trigger - budget.fixed, 0) // 100 * 100
        self.is_too_little = self.tokens < _LEAST_ROOM
        self.window_that_would_do = budget.window_that_would_do(policy)


def _check_room(route: RouteSettings, window: int, remedy: str) -> Iterator[Finding]:
    rooms = {name: Room(name, route, window) for name in sorted(AGENTS, key=lambda name: AGENTS[name].fixed)}
    each = ", ".join(f"{name} {room.tokens:,}" for name, room in rooms.items())
    yield ok(f"Beside its system prompt, its tools and the reserve, each agent has this room left: {each}.")
    if crowded := {name: room.window_that_would_do for name, room in rooms.items() if room.is_too_little}:
        yield note(
            f"{window:,} tokens is too small for {in_words(crowded, most=len(AGENTS))}. With under "
            f"{_LEAST_ROOM:,} left, an agent can't keep one file in view as it works.",
            f"{remedy.format(f'{max(crowded.values())} tokens')}.",
        )
    for name, sentence in overruled(route, window).items():
        if name != "context_window":  # check_windows has reported that already
            yield note(f"{sentence}.", "Lower it, or enlarge the window.")


def check_slots(slots: int, kv_cache: CacheKind) -> Finding:
    """Describe the slots. Only running requests can show whether they share a cache."""
    if slots == 1:
        return ok("There is 1 slot, so requests take turns and none can abort another.")
    if kv_cache != "auto":
        flags = "with -kvu or with no -np" if kv_cache == "shared" else f"with -np {slots} and no -kvu"
        return ok(f"There are {slots} slots and a {kv_cache} KV cache, as configured. That is right {flags}.")
    found = (
        f"There are {slots} slots. Elbowroom finds out whether they share one KV cache when requests meet."
    )
    if slots == DEFAULT_SLOTS:
        return note(found, "With -np 1 -sps 0.9, agents that take turns keep their prompt cache.")
    return ok(found)
