"""The scripted LLM, for frameworks whose smallest distribution has no client for OpenAI's API."""

import json
import os
import urllib.request


def ask(opening: str, turns: int, results: dict[str, str]) -> str | list[tuple[str, str, dict]]:
    """Its answer after so many turns of its own, or the id, tool and arguments of each call."""
    messages = [{"role": "system", "content": opening}, *[{"role": "assistant"}] * turns]
    messages += [{"role": "tool", "tool_call_id": k, "content": v} for k, v in results.items()]
    body = json.dumps({"model": "scripted", "messages": messages}).encode()
    with urllib.request.urlopen(f"{os.environ['OPENAI_BASE_URL']}/chat/completions", body) as reply:
        message = json.load(reply)["choices"][0]["message"]
    return message["content"] or [
        (call["id"], call["function"]["name"], json.loads(call["function"]["arguments"]))
        for call in message["tool_calls"]
    ]
