"""Repairs to a history or a tool list that an upstream refuses.

    flaws/    each flaw, with the words of the errors that state it and the rewrite that removes it
    flaw      the types `Flaw` and `Repair`
    table     the list of all flaws, in the order in which they are repaired
    search    which repairs to try next, given the request's flaws and the refusals so far
    drops     what a template leaves out with no error, and the repairs for that

To add a repair, define a `Flaw` in a file of `flaws/`, and list it in `table.FLAWS`.

A request is repaired before it is compacted, so every cut refers to the repaired history. A cut takes out
reasoning, so the repairs for missing reasoning are made again after it.
"""

from proxy.recovery.repairs.flaw import Repair
from proxy.recovery.repairs.search import Search
from proxy.recovery.repairs.table import repaired

__all__ = ["Repair", "Search", "repaired"]
