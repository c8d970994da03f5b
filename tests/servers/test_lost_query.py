"""The words "no user query found", which Ollama gives for an overflow, and a template for a history."""

import json

import pytest

from proxy.dialects import CHAT as DIALECT
from proxy.recovery.diagnosis import Overflow, diagnose
from tests.support import acts
from tests.support.proxy import kinds
from tests.support.wires import TEXT, assistant, user

OLLAMA = "no user query found in messages"
LLAMA_SERVER = "While executing CallExpression: Error: Jinja Exception: No user query found in messages."
RESULT = {"type": "tool_result", "tool_use_id": "a", "content": "Done."}


@pytest.mark.parametrize(
    ("words", "history", "is_overflow"),
    [
        (OLLAMA, [user("Go."), assistant("Yes.")], True),
        (OLLAMA, [user([RESULT, {"type": "text", "text": "Go."}])], True),
        (OLLAMA, [{"role": "system", "content": "Go."}, assistant("Yes.")], False),
        (OLLAMA, [user([RESULT]), user("<tool_response>Done.</tool_response>"), None], False),
        (LLAMA_SERVER, [user("Go.")], False),
    ],
    ids=["a task", "words beside a result", "no user", "only results", "from a template"],
)
def test_they_mean_an_overflow_only_if_the_server_has_lost_the_users_words(words, history, is_overflow):
    error = json.dumps({"error": {"message": words, "type": "api_error"}}).encode()
    assert isinstance(diagnose(500, error, {"messages": history}, DIALECT.fields), Overflow) == is_overflow


async def test_the_prompt_is_cut_and_sent_again(wire, upstream, serve):
    upstream.listed_window = 16384
    upstream.usually = lambda request: acts.reject(OLLAMA, 500) if request.tokens > 5000 else acts.reply()
    answer = await (await serve()).ask(wire, wire.work(30))
    assert (wire.text(answer), "compact" in kinds(answer)) == (TEXT, True)
