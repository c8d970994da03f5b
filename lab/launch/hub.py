"""A stand-in for Hugging Face on loopback, from which a real llama-server downloads a model with `-hf`."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from lab.processes import serving_in_thread

_COMMIT = "c" * 40


@contextmanager
def hub(repository: str, files: Mapping[str, Path]) -> Iterator[str]:
    """Serve one repository that holds `files` under these names, and give the URL for `HF_ENDPOINT`."""
    contents = {name: path.read_bytes() for name, path in files.items()}
    tree = [
        {"type": "file", "path": name, "lfs": {"oid": hashlib.sha256(data).hexdigest(), "size": len(data)}}
        for name, data in contents.items()
    ]
    branches = {"branches": [{"name": "main", "targetCommit": _COMMIT}]}
    answers = {
        f"/api/models/{repository}/refs": json.dumps(branches).encode(),
        f"/api/models/{repository}/tree/{_COMMIT}": json.dumps(tree).encode(),
        **{f"/{repository}/resolve/{_COMMIT}/{name}": data for name, data in contents.items()},
    }

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self) -> None:
            self.body = answers.get(self.path.partition("?")[0], b"")
            self.send_response(200 if self.body else 404)
            self.send_header("Content-Length", str(len(self.body)))
            self.end_headers()

        def do_GET(self) -> None:
            self.do_HEAD()
            self.wfile.write(self.body)

        def log_message(self, *_: object) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    with serving_in_thread(server):
        yield f"http://127.0.0.1:{server.server_port}"
