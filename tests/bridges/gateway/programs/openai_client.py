"""Makes the requests given as JSON on stdin with the real client, and prints what came back."""

import json
import sys

import openai

SYSTEM = "You are Support. You help customers."


def chat(client, model, stream):
    options = {"model": model, "messages": [{"role": "system", "content": SYSTEM}]}
    if stream:
        with client.chat.completions.stream(**options) as events:
            choice = events.get_final_completion().choices[0]
    else:
        choice = client.chat.completions.create(**options).choices[0]
    calls = [[c.id, json.loads(c.function.arguments)] for c in choice.message.tool_calls or ()]
    return {"calls": calls, "text": choice.message.content or "", "finish": choice.finish_reason}


def responses(client, model, stream):
    options = {"model": model, "instructions": SYSTEM, "input": "Hello"}
    if stream:
        with client.responses.stream(**options) as events:
            reply = events.get_final_response()
    else:
        reply = client.responses.create(**options)
    calls = [item for item in reply.output if item.type == "function_call"]
    return {
        "calls": [[c.call_id, json.loads(c.arguments)] for c in calls],
        "text": reply.output_text,
    }


results = []
for url, api, model, stream in json.load(sys.stdin):
    with openai.OpenAI(base_url=url, api_key=sys.argv[1], max_retries=0) as client:
        try:
            results.append({"chat": chat, "responses": responses}[api](client, model, stream))
        except openai.APIError as error:
            status = getattr(error, "status_code", None)
            results.append({"error": type(error).__name__, "status": status, "code": error.code})
print(json.dumps(results))
