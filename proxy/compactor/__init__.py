"""Making a history smaller, rarely and in large cuts, without calling a model.

    system prompt | opening + note | attached files | recent steps | newest step

`plan` chooses a cut and `cut` remembers and applies it. `note` writes what stands for the steps that went:
`deeds` reads them, and `record` picks what is worth telling. `clip` shortens what is too large to keep whole.
"""
