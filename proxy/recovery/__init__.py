"""Recovering from an upstream's errors, and keeping what they have taught.

    diagnosis/  what an error means
    repairs/    changes to a history or a tool list that an upstream refuses
    scope       which requests are alike
    lessons     the one store of rules, repairs, limits and guesses

| Knowledge                                           | Holds for                                  |
|-----------------------------------------------------|--------------------------------------------|
| What an error states, or a template confirms        | Requests like the one that met it          |
| A guess that was followed by a success              | That attempt                               |
| A guess that the unchanged request has needed again | Its conversation                           |

The pipeline reads the store when it shapes a request, and writes to it when the request ends.
"""
