"""The tasks of protocol 2025-11-25 on the real SDK: a server, or given one's command, a client."""

import sys
from pathlib import Path

import anyio
from mcp import ClientSession, McpError, StdioServerParameters, stdio_client, stdio_server, types
from mcp.server import Server

server = Server("tasks")
server.experimental.enable_tasks()


@server.list_tools()
async def list_tools():
    return [types.Tool(name=name, inputSchema={"type": "object"}) for name in ("read", "other")]


@server.call_tool()
async def call_tool(name, arguments):
    async def work(task):
        await task.elicit("Sure?", {"type": "object", "properties": {}})
        try:
            text, failed = "".join(Path(path).read_text() for path in arguments.values()), False
        except OSError as error:
            text, failed = str(error), True
        content = [types.TextContent(type="text", text=text)]
        return types.CallToolResult(content=content, isError=failed)

    return await server.request_context.experimental.run_task(work)


async def serve():
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


async def agree(context, params):
    return types.ElicitResult(action="accept", content={})


async def use():
    command = StdioServerParameters(command=sys.argv[1], args=sys.argv[2:])
    async with (
        stdio_client(command) as streams,
        ClientSession(*streams, elicitation_callback=agree) as session,
    ):
        await session.initialize()
        tasks = session.experimental
        for tool, arguments in [
            ("read", {"path": "notes/a.txt"}),
            ("read", {"path": "notes/a.txt", "also": "key.txt"}),
            ("other", {"path": "notes/b.txt"}),
        ]:
            try:
                task = (await tasks.call_tool_as_task(tool, arguments)).task.taskId
            except McpError as error:
                print("error", error)
                continue
            result = await tasks.get_task_result(task, types.CallToolResult)
            print((await tasks.get_task(task)).status, *(each.text for each in result.content))


anyio.run(use if sys.argv[1:] else serve)
