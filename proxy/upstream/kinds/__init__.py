"""The kinds of server, one to a module, and how to tell which one an upstream is.

`base.ServerKind` is any OpenAI-compatible API. Each other kind overrides what it does differently.
To add a kind, write such a module and add its class to KINDS.
"""

from proxy.upstream.kinds.anthropic import Anthropic
from proxy.upstream.kinds.base import ModelCard, ServerKind, Survey
from proxy.upstream.kinds.llama_server import LlamaRouter, LlamaServer
from proxy.upstream.kinds.llama_swap import LlamaSwap
from proxy.upstream.kinds.lm_studio import LMStudio
from proxy.upstream.kinds.ollama import Ollama
from proxy.upstream.kinds.sglang import SGLang
from proxy.upstream.kinds.smg import SMG
from proxy.upstream.kinds.vllm import VLLM
from proxy.upstream.probe import Probe

__all__ = ["GENERIC", "ModelCard", "ServerKind", "Survey", "identify"]

GENERIC = ServerKind()
KINDS: tuple[ServerKind, ...] = (
    LlamaServer(),
    LlamaRouter(),
    LlamaSwap(),
    SMG(),
    VLLM(),
    SGLang(),
    Anthropic(),
    Ollama(),
    LMStudio(),
)
"""The known kinds, in the order in which they are tried."""


async def identify(probe: Probe, expected: ServerKind = GENERIC) -> ServerKind:
    """Find the server's kind. This loads no model, and asks little if the kind is still `expected`."""
    if expected is not GENERIC and await expected.recognise(probe):
        return expected
    for kind in KINDS:
        if kind.lists_no_windows and not await _has_a_list_without_windows(probe):
            continue
        if await kind.recognise(probe):
            return kind
    return GENERIC


async def _has_a_list_without_windows(probe: Probe) -> bool:
    cards = await GENERIC.cards(probe)
    return (await GENERIC.listing(probe)).status == 200 and not any(card.window for card in cards.values())
