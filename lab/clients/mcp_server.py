"""An MCP server on stdio: `mcp_server.py [FILE]`.

It lists a hundred tools, each the size of a typical one. Given a file, it lists only `archive_issue`, and
writes the id of each call to that file.
"""

import json
import sys
from itertools import product
from pathlib import Path
from typing import Any

_ACTIONS = ("list", "get", "create", "update", "delete", "search", "archive", "assign", "export", "watch")
_THINGS = ("issue", "project", "comment", "label", "cycle", "team", "document", "release", "alert", "webhook")


def _tool(action: str, thing: str) -> dict[str, Any]:
    description = (
        f"{action.title()} a {thing} in the tracker. Use it when the user names a {thing} or gives its link. "
        f"The answer holds the {thing}'s fields as JSON, and a cursor if more are to come. It fails if the "
        "workspace is read-only, or if the token lacks the scope for it. Don't call it in a loop: one call "
        "with a filter is quicker than many without."
    )
    properties = {
        "id": {"type": "string", "description": f"The {thing}'s identifier, as the tracker shows it."},
        "filter": {"type": "string", "description": "A query in the tracker's syntax, such as state:open."},
        "order": {"type": "string", "enum": ["created", "updated"], "description": "What to sort by."},
    }
    schema = {"type": "object", "properties": properties, "required": ["id"]}
    return {"name": f"{action}_{thing}", "description": description, "inputSchema": schema}


def main(record: Path | None) -> None:
    pairs = [("archive", "issue")] if record else list(product(_ACTIONS, _THINGS))
    results = {
        "initialize": {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "tracker", "version": "1"},
        },
        "tools/list": {"tools": [_tool(*pair) for pair in pairs]},
        "tools/call": {"content": [{"type": "text", "text": "It is done."}]},
    }
    for request in map(json.loads, sys.stdin):
        if record and request.get("method") == "tools/call":
            with record.open("a") as file:
                print(request["params"]["arguments"]["id"], file=file)
        if "id" in request:
            result = results.get(request["method"])
            answer = (
                {"result": result} if result else {"error": {"code": -32601, "message": "No such method"}}
            )
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | answer), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else None)
