"""What an upstream's error means, and so what would cure it.

    payload → report → quotes → signatures → sizes       the window, the prompt, the cap
                                           → parameters  the rules, for the fields that `mentions` finds

Plain synchronous code that knows no dialect and no provider. It takes any bytes, never raises and works on a
bounded amount of text. A diagnosis holds numbers and rules, never the error's text, which may quote a prompt.
"""

from proxy.diagnosis.kinds import (
    BrokenArguments,
    BrokenText,
    CapTooLarge,
    Diagnosis,
    Loading,
    Overflow,
    PoolExhausted,
    RejectedParameters,
    UnpairedCalls,
)
from proxy.diagnosis.report import message_of
from proxy.diagnosis.signatures import diagnose

__all__ = [
    "BrokenArguments",
    "BrokenText",
    "CapTooLarge",
    "Diagnosis",
    "Loading",
    "Overflow",
    "PoolExhausted",
    "RejectedParameters",
    "UnpairedCalls",
    "diagnose",
    "message_of",
]
