"""How a server behaves, as far as the rest of the proxy needs to know.

Code outside this package asks for a trait, and never for the kind of server. The defaults describe a
provider, about which nothing can be assumed.
"""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Traits:
    runs_its_own_model: bool = False
    """False for a provider, and for a server of no known kind, which may be a gateway to one."""
    is_free: bool = False
    """A further generation costs no money, so a faulty reply is mended by default."""
    knows_only_functions: bool = False
    """The server drops other kinds of tool in silence, such as Codex's namespaces."""
    enforces_its_window: bool = False
    """The server refuses a prompt above the window that it states, and never truncates one."""
    can_stop_and_continue: bool = False
    """A stream has an event for each token, stops when we hang up, and can be continued from any token."""
    queues_requests: bool = False
    """A request that finds no free slot waits its turn at the server, and disturbs no running reply."""
    always_reports_usage: bool = False
    """A stream ends with its token counts even if the request did not ask for them."""
    takes_any_cap: bool = False
    """The server accepts a cap or a thinking budget however small it is."""
    takes_unsigned_thinking: bool = False
    """The server accepts thinking in the history that it has not signed."""
    calls_cut_replies_complete: bool = False
    """In the Responses API, a reply that met its cap or the window has the status `completed`."""
    closes_after_a_stream: bool = False
    """The server closes the connection after a stream, whatever its Keep-Alive header promised."""
    truncates: bool = False
    """The server drops a part of a prompt that is too long, and does not say so."""
    hides_overflow: bool = False
    """The server reports a prompt that is too long as a full cache, or as an empty reply."""


PROVIDER = Traits()
OWN_MODEL = Traits(runs_its_own_model=True, is_free=True)
LLAMA_SERVER = Traits(
    runs_its_own_model=True,
    is_free=True,
    knows_only_functions=True,
    enforces_its_window=True,
    can_stop_and_continue=True,
    queues_requests=True,
    always_reports_usage=True,
    takes_any_cap=True,
    takes_unsigned_thinking=True,
    calls_cut_replies_complete=True,
    closes_after_a_stream=True,
)
