"""What an upstream's error means, and so what would cure it.

    error_body  opens the envelopes around an error
    quotes      takes out what it echoes of the prompt
    signatures  the table that says which kind it is; its readers are
    sizes         the window, the prompt and the cap
    histories     broken arguments, unpaired calls, half a character
    parameters    rules, from the error's `complaints` and the fields that it `mentions`
    refusal     any other error that may be about the history, for `repairs` to look into

Plain synchronous code that knows no dialect and no provider. It takes any bytes, never raises and works on a
bounded amount of text. A diagnosis holds numbers and rules, never the error's text, which may quote a prompt.
"""

from proxy.recovery.diagnosis.error_body import message_of
from proxy.recovery.diagnosis.kinds import (
    BrokenArguments,
    BrokenText,
    CapTooLarge,
    Diagnosis,
    Loading,
    MisplacedSystem,
    Overflow,
    PoolExhausted,
    RejectedParameters,
    UnpairedCalls,
)
from proxy.recovery.diagnosis.refusal import Refusal, read_refusal
from proxy.recovery.diagnosis.signatures import diagnose

__all__ = [
    "BrokenArguments",
    "BrokenText",
    "CapTooLarge",
    "Diagnosis",
    "Loading",
    "MisplacedSystem",
    "Overflow",
    "PoolExhausted",
    "Refusal",
    "RejectedParameters",
    "UnpairedCalls",
    "diagnose",
    "message_of",
    "read_refusal",
]
