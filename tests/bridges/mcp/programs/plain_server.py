"""An MCP server with no SDK, which starts quickly. Each result lists the calls it has had."""

import json
import sys

seen = []
for line in sys.stdin:
    message = json.loads(line)
    if "id" not in message:
        continue
    result = {"tools": []}
    if message["method"] == "tools/call":
        name = message["params"]["name"]
        seen.append(name)
        if name == "hang":
            print(json.dumps({"jsonrpc": "2.0", "method": "notifications/hanging"}), flush=True)
            continue
        if name == "crash":
            sys.exit(7)
        text = message["params"].get("arguments", {}).get("say") or " ".join(seen)
        result = {"content": [{"type": "text", "text": text}], "isError": text == "fail"}
    print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
