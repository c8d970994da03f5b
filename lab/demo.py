"""`lab demo`: runs one conversation with a real small model directly, and then through Elbowroom.

The direct run ends when it overflows the window. Afterwards, both servers stay up until Ctrl-C.
"""

import argparse
import os
import signal
import textwrap

import openai
from openai.types.chat import ChatCompletionMessageParam

from lab.llama import llama_server
from lab.processes import elbowroom, free_port

WINDOW = 2048
# A model this small needs to be shown the form of the answer, in a part that no cut removes.
SYSTEM = (
    "You read test logs, and name the test that failed. "
    'For a log that ends in "FAILED: test_close", answer: test_close failed.'
)
OPENING: list[ChatCompletionMessageParam] = [
    {"role": "system", "content": SYSTEM},
    {"role": "user", "content": "tests/db.py::test_open PASSED\n\nFAILED: test_close\n\nWhich test FAILED?"},
    {"role": "assistant", "content": "test_close failed."},
]
SUITES = ("cart", "login", "search", "upload", "billing", "export", "profile", "inbox", "orders")
CASES = (
    *("create", "update", "delete", "rename", "empty", "unicode", "timeout", "retry", "paging", "sorting"),
    *("limits", "cache", "locking", "rollback", "audit", "import", "preview", "archive", "restore", "copy"),
)


def log_of(suite: str) -> str:
    """Return a made-up test log, the kind of output that fills an agent's window."""
    broken = CASES[SUITES.index(suite)]
    passed = "".join(f"tests/{suite}.py::test_{case} PASSED\n" for case in CASES if case != broken)
    return f"$ pytest -v tests/{suite}.py\n{passed}\nFAILED: test_{broken}\n\nWhich test FAILED?"


def converse(url: str) -> int:
    """Send the whole history in each turn, as agents do, and return how many turns were answered."""
    http = openai.DefaultHttpxClient(trust_env=False)
    history = list(OPENING)
    print(f"turn  {'prompt / window':{6 + 22}}reply")
    with openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0, http_client=http) as client:
        for turn, suite in enumerate(SUITES, start=1):
            history.append({"role": "user", "content": log_of(suite)})
            try:
                response = client.chat.completions.with_raw_response.create(
                    model="smol", messages=history, max_tokens=16, temperature=0
                )
            except openai.APIStatusError as error:
                reason = error.body.get("message") if isinstance(error.body, dict) else error.message
                print(f"{turn:4}  HTTP {error.status_code}: {reason}")
                return turn - 1
            completion = response.parse()
            reply = completion.choices[0].message.content or ""
            history.append({"role": "assistant", "content": reply})
            tokens = completion.usage.prompt_tokens if completion.usage else 0
            print(f"{turn:4}  {bar(tokens)} {tokens:4}  {textwrap.shorten(reply, 60)}", flush=True)
            if changes := response.headers.get("x-elbowroom-changes"):
                print(f"{'':34}x-elbowroom-changes: {changes}")
    return len(SUITES)


def bar(tokens: int, width: int = 20) -> str:
    return f"[{'#' * round(width * tokens / WINDOW):{width}}]"


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="lab demo", description=__doc__)
    parser.add_argument("--exit", action="store_true", help="stop the servers after the conversations")
    args = parser.parse_args(argv)

    # llama-server's threads spin while they wait for each other, so using every core slows a busy machine.
    threads = min(8, max(1, (os.cpu_count() or 1) // 2))
    flags = ("-c", str(WINDOW), "-np", "1", "-t", str(threads), "--alias", "smol")
    with (
        llama_server("smol", None, *flags) as server,
        elbowroom("--upstream", server.url, port=free_port(8787)) as proxy,
    ):
        print(f"An agent reads {len(SUITES)} test logs with SmolLM2-135M, on a window of {WINDOW} tokens.")
        print("\n1. Straight to llama-server\n")
        direct = converse(server.url)
        print("\n2. The same agent, through Elbowroom\n")
        proxied = converse(proxy.url)
        print(f"\nTurns answered, of {len(SUITES)}: {direct} directly, {proxied} through Elbowroom.")
        if proxied < len(SUITES):
            print(f"\nThat should not happen. Elbowroom's log:\n{proxy.log()}")
            return 1
        if not args.exit:
            print("\nBoth stay up until Ctrl-C. Point an agent at them with\n")
            print(f"    export OPENAI_BASE_URL={proxy.url}/v1 OPENAI_API_KEY=unused\n")
            print(f"and watch it at {proxy.url}/elbowroom/", flush=True)
            signal.pause()
    return 0
