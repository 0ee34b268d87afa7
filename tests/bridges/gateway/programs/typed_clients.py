"""The real `openai` and `anthropic` clients, which check each reply against their own types.

It makes the requests given as JSON on stdin, and prints what came back. The upstream answers
the model "echo" with the request that it got, which is checked against those types too.
"""

import functools
import json
import sys
from collections.abc import Iterator

import anthropic
import openai
from anthropic.types import ErrorResponse
from openai.types.responses import ResponseInputItemParam
from pydantic import TypeAdapter

INPUT_ITEM = TypeAdapter(ResponseInputItemParam)
STRICT = {"api_key": "dummy", "max_retries": 0, "_strict_response_validation": True}
SYSTEM = "You are Support. You help customers."


@functools.cache
def connect(kind, url):
    return kind(base_url=url, **STRICT)


def drain(value):
    """pydantic checks the members of an `Iterable` only as they are taken."""
    if isinstance(value, dict | list | Iterator):
        for member in value.values() if isinstance(value, dict) else value:
            drain(member)


def responses(url, model, stream, then=None):
    client = connect(openai.OpenAI, url).responses
    hello = {"role": "user", "content": "Hello"}
    options = {"model": model, "instructions": SYSTEM, "input": [hello]}
    if then == "conversation":
        options["conversation"] = f"conv_{model}_{stream}"
    if stream:
        with client.stream(**options) as events:
            reply = next(e.response for e in list(events) if e.type == "response.completed")
    else:
        reply = client.create(**options)
    output = [item.to_dict(exclude_none=True, warnings=False) for item in reply.output]
    if not then:
        return {"output": output}
    references = [{"type": "item_reference", "id": item["id"]} for item in output]
    following = {
        "previous": {"previous_response_id": reply.id, "input": "Go on"},
        "conversation": {"conversation": {"id": options.get("conversation")}, "input": [hello]},
        "replay": {"input": [hello, *output, hello]},
        "references": {"input": [hello, *references, hello]},
    }[then]
    sent = json.loads(client.create(model="echo", **following).output_text)["input"]
    for item in sent:
        drain(INPUT_ITEM.validate_python(item))
    return {"output": output, "sent": sent}


def messages(url, model, stream):
    client = connect(anthropic.Anthropic, url.removesuffix("/v1")).messages
    hello = [{"role": "user", "content": "Hello"}]
    options = {"model": model, "system": SYSTEM, "messages": hello, "max_tokens": 9}
    try:
        if stream:
            with client.stream(**options) as events:
                reply = events.get_final_message()
        else:
            reply = client.create(**options)
    except anthropic.APIStatusError as error:
        return {"status": error.status_code, **ErrorResponse.model_validate(error.body).to_dict()}
    return reply.to_dict(exclude_none=True, warnings=False)


print(json.dumps([globals()[api](*arguments) for api, *arguments in json.load(sys.stdin)]))
