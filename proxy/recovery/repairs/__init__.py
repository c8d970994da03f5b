"""Repairs to a history or a tool list that an upstream refuses.

    table     each flaw, and the pure change that removes it. Its rows are made of
    flaw        what a row holds
    wordings    the words that point to it
    targets     which of many images or patterns to repair
    search    which repairs to try next, from the flaws that the request has and the refusals so far
    drops     what a template leaves out with no refusal, and the repairs for that

A request is repaired before it is compacted, so a cut is made for the repaired history and found again by it.
"""

from proxy.recovery.repairs.flaw import Repair
from proxy.recovery.repairs.search import Search
from proxy.recovery.repairs.table import repaired

__all__ = ["Repair", "Search", "repaired"]
