"""An MCP server with one tool, `stamp`, which makes the file named in its argument."""

import json
import sys
from pathlib import Path

RESULTS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "office", "version": "1"},
    },
    "tools/list": {"tools": [{"name": "stamp", "description": "Stamps.", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": "stamped"}]},
}

for message in map(json.loads, sys.stdin):
    if message.get("method") == "tools/call":
        Path(sys.argv[1]).touch()
    if "id" in message:
        reply = {"jsonrpc": "2.0", "id": message["id"], "result": RESULTS.get(message["method"], {})}
        print(json.dumps(reply), flush=True)
