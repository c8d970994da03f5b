"""What an upstream's answers have taught, and for whom.

    scope    which requests are alike
    lessons  the one store of rules, repairs, limits and guesses

| Knowledge                                           | Holds for                                  |
|-----------------------------------------------------|--------------------------------------------|
| What an error states, or a template confirms        | Requests like the one that met it          |
| A guess that was followed by a success              | That attempt                               |
| A guess that the unchanged request has needed again | Its conversation                           |

`pipeline/learning.py` writes to the store when a request ends, and `pipeline/terms.py` reads it.
"""
