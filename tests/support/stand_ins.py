"""Programs that stand in for an agent and for llama-server. Each is started as `stand_ins.py ROLE ...`."""

import json
import os
import signal
import subprocess
import sys
import termios
import tty
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener


def agent(arguments):
    """Act as an agent that obeys each line of its input, and answers with one line."""

    def tell(text):
        os.write(1, f"{text}\n".encode())

    for number in (signal.SIGINT, signal.SIGUSR1):
        signal.signal(number, lambda number, _: tell(f"got {signal.Signals(number).name}"))
    tell(json.dumps({"pid": os.getpid(), "arguments": arguments, "env": dict(os.environ)}))
    while line := sys.stdin.readline():
        match line.split():
            case ["ask"]:
                body = json.dumps({"model": "any", "messages": [{"role": "user", "content": "Hi"}]}).encode()
                headers = {"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
                request = Request(f"{os.environ['OPENAI_BASE_URL']}/chat/completions", body, headers)
                with build_opener(ProxyHandler({})).open(request) as answer:
                    tell(json.load(answer)["choices"][0]["message"]["content"])
            case ["spawn"]:
                tell(subprocess.Popen(["sleep", "600"]).pid)
            case ["foreground"]:
                tell(f"in front: {os.tcgetpgrp(0) == os.getpgrp()}")
            case ["crash"]:
                tty.setraw(0, termios.TCSANOW)
                os.kill(os.getpid(), signal.SIGKILL)
            case ["exit", code]:
                sys.exit(int(code))


def llama_server(arguments):
    """Act as a llama-server that replies with its process id.

    It fails to load a model whose file says "broken", and keeps loading one whose file says "slow".
    """
    flags = dict(zip(arguments, [*arguments[1:], None], strict=True))
    model = Path(flags["--model"])
    model.with_suffix(".pid").write_text(str(os.getpid()))
    if model.read_text() == "broken":
        sys.exit("0.00.01 I loading\n0.00.02 E gguf_init: failed to read magic")
    props = {"total_slots": 1, "default_generation_settings": {"n_ctx": int(flags["--ctx-size"])}}
    message = {"role": "assistant", "content": f"I am {os.getpid()}."}
    answers = {
        "/health": {},
        "/props": props,
        "/v1/models": {"data": [{"id": model.name}]},
        "/v1/chat/completions": {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]},
    }

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("content-length", 0)))
            answer = answers.get(self.path.partition("?")[0])
            if is_loading := model.read_text() == "slow" and self.path != "/up":
                answer = {"error": {"code": 503, "message": "Loading model", "type": "unavailable_error"}}
            self.send_response(503 if is_loading else 404 if answer is None else 200)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        do_POST = do_GET

    ThreadingHTTPServer(("127.0.0.1", int(flags["--port"])), Handler).serve_forever()


if __name__ == "__main__":
    {"agent": agent, "llama-server": llama_server}[sys.argv[1]](sys.argv[2:])
