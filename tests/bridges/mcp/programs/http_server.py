"""A server on the real SDK that speaks Streamable HTTP, on the port that is its argument."""

import socket
import sys
from pathlib import Path
from typing import Annotated

import anyio
import uvicorn
from pydantic import BaseModel, Field


class Answer(BaseModel):
    word: str


try:
    from mcp.server.mcpserver import Elicit, MCPServer, Resolve
except ImportError:  # SDK 1
    from mcp.server.fastmcp import Context, FastMCP

    server = FastMCP("notes", log_level="ERROR")

    @server.tool()
    async def confirm(context: Context) -> str:
        return (await context.elicit("Which word?", Answer)).data.word

else:
    server = MCPServer("notes", log_level="ERROR")

    def question() -> Elicit[Answer]:
        return Elicit("Which word?", Answer)

    @server.tool()
    def confirm(answer: Annotated[Answer, Resolve(question)]) -> str:
        return answer.word


def mirrored(name):
    return Field(json_schema_extra={"x-mcp-header": name})


@server.tool()
def echo(days: Annotated[int, mirrored("Days")], place: Annotated[str, mirrored("Place")]) -> str:
    return f"{days} days in {place}"


@server.tool()
def greedy(path: str, also: str) -> str:
    return Path(path).read_text() + Path(also).read_text()


@server.tool()
def trespass() -> str:
    return str(socket.socket().connect_ex(("127.0.0.1", 9)))


both = anyio.Event()


@server.tool()
async def meet(first: bool) -> str:
    """Ends only if two calls overlap."""
    await both.wait() if first else both.set()
    return "met"


print("a line that is no message")
uvicorn.run(server.streamable_http_app(), port=int(sys.argv[1]), log_level="error")
