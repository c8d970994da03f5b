"""Damage to a history. The errors that name one of these kinds are recognised in `diagnosis/histories.py`."""

from proxy.dialects.request import Request
from proxy.history import repair
from proxy.recovery.diagnosis.evidence import wording
from proxy.recovery.repairs.flaw import Flaw, Guess
from proxy.recovery.repairs.flaws.turns import ORDER

# Many upstreams only say that they could not read the request.
BROKEN_TEXT = Flaw(
    "text", Request.with_whole_text, says=wording(r"JSON|unicode|utf-?8|decod|encod|pars(?:e|ing)\b")
)


def _repair_arguments(request: Request) -> Request:
    return request.edited(edits) if (edits := repair.repair_arguments(request.history)) else request


BROKEN_ARGUMENTS = Flaw("arguments", _repair_arguments)


def _pair_calls(request: Request) -> Request:
    if request.is_hosted:  # a result's call may be in the part of the history that the provider keeps
        return request
    return request.edited(edits) if (edits := repair.pair_calls(request.history)) else request


# A strict template sees a call with no result as two turns of one role.
UNPAIRED_CALLS = Flaw("pairs", _pair_calls, says=wording(ORDER), guess=Guess.LOSSLESS)
