"""A small cloud provider on loopback, which quotes the prompt and the key in its errors as real ones do."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]


@dataclass
class Provider:
    key: str | None = None
    models: list[Json] = field(default_factory=lambda: [{"id": "small", "context_length": 4096}])
    has_public_list: bool = False
    refusal: int = 401
    fixed_status: int | None = None
    """The answer to everything, if set."""
    url: str = ""
    seen: list[tuple[str, str, Json]] = field(default_factory=list)
    released: threading.Event = field(default_factory=threading.Event)
    """A request whose `user` is "held" waits for this."""

    def answer(self, path: str, authorization: str, body: Json) -> tuple[int, Json]:
        if self.fixed_status:
            return _error(self.fixed_status, "No.")
        is_list = path == "/v1/models"
        if not is_list and path != "/v1/chat/completions":
            return _error(404, "Not found.")
        if self.key and authorization != f"Bearer {self.key}" and not (is_list and self.has_public_list):
            return _error(
                self.refusal if authorization else 401, f"Incorrect API key provided: {authorization}"
            )
        return (200, {"data": self.models}) if is_list else self._complete(body)

    def _complete(self, body: Json) -> tuple[int, Json]:
        if not body.get("messages"):
            return _error(400, "messages is required")
        if body.get("user") == "held":
            self.released.wait(30)
        if body.get("user") == "unlucky":
            return _error(500, f"Could not answer {body['messages']} for {self.key}")
        if unknown := [name for name in body if name.startswith("x_")]:
            return _error(400, f"Unknown parameter: '{unknown[0]}'.")
        tokens = len(json.dumps(body["messages"])) // 5
        if tokens > 4096:
            return _error(400, f"prompt is too long: {tokens} tokens > 4096 maximum")
        usage = {
            "prompt_tokens": tokens,
            "completion_tokens": 2,
            "prompt_tokens_details": {"cached_tokens": tokens // 2},
        }
        choice = {"index": 0, "message": {"role": "assistant", "content": "Done."}, "finish_reason": "stop"}
        return 200, {"choices": [choice], "usage": usage}


def _error(status: int, message: str) -> tuple[int, Json]:
    return status, {"error": {"message": message}}


@contextmanager
def serving(provider: Provider) -> Iterator[Provider]:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "{}")
            path = self.path.partition("?")[0]
            provider.seen.append((self.command, path, body))
            status, answer = provider.answer(path, self.headers.get("authorization", ""), body)
            data = json.dumps(answer).encode()
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        do_POST = do_GET

        def log_message(self, format: str, *args: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        provider.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield provider
        finally:
            provider.released.set()
            server.shutdown()
