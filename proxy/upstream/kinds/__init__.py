"""The kinds of server, one to a module, and how to tell which one an upstream is.

`base.ServerKind` is any OpenAI-compatible API. Each other kind overrides what it does differently.
To add a kind, write such a module and list it here.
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
# `/props` and the model list, which are asked for anyway, tell these apart.
_EVIDENT: tuple[ServerKind, ...] = (
    LlamaServer(),
    LlamaRouter(),
    LlamaSwap(),
    SMG(),
    VLLM(),
    SGLang(),
    Anthropic(),
)
# These list no windows, and each takes one more question.
_HIDDEN: tuple[ServerKind, ...] = (Ollama(), LMStudio())


async def identify(probe: Probe, expected: ServerKind = GENERIC) -> ServerKind:
    """It loads no model, and takes one question if the server is still the `expected` one."""
    if expected is not GENERIC and await expected.recognise(probe):
        return expected
    for kind in _EVIDENT:
        if await kind.recognise(probe):
            return kind
    cards = await GENERIC.cards(probe)
    if (await GENERIC.listing(probe)).status == 200 and not any(card.window for card in cards.values()):
        for kind in _HIDDEN:
            if await kind.recognise(probe):
                return kind
    return GENERIC
