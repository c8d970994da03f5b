"""Scripts for the model behind the `server` fixture, which has Qwen's template."""

from lab.markup import MARKUPS

QWEN = MARKUPS["qwen3_8"]


def saying(choose):
    """A model that says the turn which `choose` picks for the conversation so far."""

    def script(prompt):
        conversation, begun = QWEN.split(prompt)
        return QWEN.go_on(begun, choose(conversation) if callable(choose) else choose)

    return script
