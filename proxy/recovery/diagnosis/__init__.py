"""What an upstream's error means, and so what would cure it.

    error_body  opens the envelopes around an error
    quotes      takes out what the error echoes of the prompt
    signatures  holds the table that says which kind of error it is, and `diagnose`
    sizes       reads errors about the window, the prompt and the cap
    histories   has the words of errors about a damaged history
    parameters  makes rules from an error's `complaints` and the fields that it `mentions`
    refusal     reads any other error that may be about the history, for `repairs` to look into

This package has no branch for any API or provider. It takes any bytes, never raises, and reads a bounded
amount of text. A diagnosis holds numbers and rules, and never the error's text, which may quote a prompt.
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
