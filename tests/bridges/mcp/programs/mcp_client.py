"""A client on the real SDK. Arguments: the steps as JSON, then the server's command.

A step is "list", or a list of calls that are made at the same time. With SDK 2, MCP_MODE may
choose how the protocol is agreed on.
"""

import asyncio
import contextlib
import json
import os
import sys

import mcp
from mcp import ClientSession, StdioServerParameters, types
from mcp.client.stdio import stdio_client


async def agree(context, params):
    return types.ElicitResult(action="accept", content={"word": "agreed"})


@contextlib.asynccontextmanager
async def connect(server):
    if hasattr(mcp, "Client"):  # SDK 2, with the protocol that has no handshake
        mode = os.environ.get("MCP_MODE", "2026-07-28")
        async with mcp.Client(server, mode=mode, elicitation_callback=agree, cache=None) as client:
            yield client
        return
    async with (
        stdio_client(server) as streams,
        ClientSession(*streams, elicitation_callback=agree) as session,
    ):
        await session.initialize()
        yield session


async def call(session, tool, arguments):
    result = (await session.call_tool(tool, arguments)).model_dump(by_alias=True)
    return {"error": result["isError"], "text": "".join(c["text"] for c in result["content"])}


async def main():
    results = []
    server = StdioServerParameters(command=sys.argv[2], args=sys.argv[3:], env=dict(os.environ))
    async with connect(server) as session:
        for step in json.loads(sys.argv[1]):
            if step == "list":
                await session.list_tools()
            else:
                results += await asyncio.gather(*(call(session, *each) for each in step))
    print(json.dumps(results))


asyncio.run(main())
