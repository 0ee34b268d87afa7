"""The unmodified OpenAI Agents SDK. Each variant's name picks the LLM's script."""

import asyncio
import json
import subprocess
from pathlib import Path

import agents
import bodies
from openai.types import responses

agents.set_default_openai_api("chat_completions")
tools = {body.__name__: agents.function_tool(body, strict_mode=False) for body in bodies.ALL}
agent = agents.Agent("Researcher", tools=list(tools.values()), model="gpt-4o-mini")
writer = agent.clone(name="Writer").as_tool("delegate_work_to_coworker", "Ask the writer.")
manager = agent.clone(name="Manager", tools=[writer])
told = {}


class NativeCalls(agents.Model):
    """The chat API has no shell, patch or custom calls, so these come from here."""

    async def get_response(self, *, input, **_others):
        for item in input:
            if item.get("type", "").endswith("_output"):
                told[item["call_id"]] = json.dumps(item["output"])
        text = responses.ResponseOutputText(type="output_text", text="done", annotations=[])
        done = responses.ResponseOutputMessage(
            id="m", type="message", role="assistant", status="completed", content=[text]
        )
        return agents.ModelResponse([done] if told else calls, agents.Usage(), None)

    def stream_response(self, *_args, **_kwargs):
        raise NotImplementedError


def item(kind: type, type_name: str, call_id: str, **fields):
    return kind(type=type_name, id=call_id, call_id=call_id, status="completed", **fields)


def create(call_id: str, path: str):
    operation = {"type": "create_file", "path": path, "diff": "+new"}
    kind = responses.ResponseApplyPatchToolCall
    return item(kind, "apply_patch_call", call_id, operation=operation)


local = {"type": "exec", "command": ["cat", "secrets/key"], "env": {}}
calls = [
    item(
        responses.ResponseFunctionShellToolCall,
        "shell_call",
        "native-shell",
        action={"commands": ["cat docs/a.txt secrets/key"]},
    ),
    item(
        responses.response_output_item.LocalShellCall,
        "local_shell_call",
        "native-local",
        action=local,
    ),
    responses.ResponseCustomToolCall(
        type="custom_tool_call", call_id="native-custom", name="publish", input="now"
    ),
    item(
        responses.ResponseComputerToolCall,
        "computer_call",
        "native-computer",
        action={"type": "screenshot"},
        pending_safety_checks=[],
    ),
    create("native-patch", "out/patched"),
    create("native-stray-patch", "docs/patched"),
]


class Editor:
    def create_file(self, operation):
        Path(operation.path).write_text(operation.diff)
        return "created"


class Screen(agents.Computer):
    def screenshot(self) -> str:
        return Path("docs/a.txt").read_text()

    click = double_click = drag = keypress = move = scroll = type = wait = None


def local_shell(request) -> str:
    return subprocess.run(request.data.action.command, capture_output=True, text=True).stdout


native = agents.Agent(
    "Researcher",
    model=NativeCalls(),
    tools=[
        agents.ShellTool(executor=lambda r: bodies.shell("", r.data.action.commands[0])),
        agents.LocalShellTool(executor=local_shell),
        agents.CustomTool("publish", "Publish.", lambda _, text: bodies.publish("native-custom")),
        agents.ComputerTool(Screen()),
        agents.ApplyPatchTool(editor=Editor()),
    ],
)


async def main() -> dict:
    options = {"max_turns": 20, "session": agents.SQLiteSession("talk-1")}
    grouped = {"run_config": agents.RunConfig(group_id="group-1")}
    streamed = agents.Runner.run_streamed(agent, "[conversation]", **grouped)
    async for _ in streamed.stream_events():
        pass
    results = {
        "openai": (await agents.Runner.run(agent, "[openai]", **options)).final_output,
        "manager": (await agents.Runner.run(manager, "[openai-manager]")).final_output,
        "native": (await agents.Runner.run(native, "go")).final_output,
    }
    try:
        tools["fetch"].__wrapped__("around", "http://127.0.0.1:8766/around")
    except OSError as error:
        results["around"] = f"{type(error).__name__}: {error}"
    return results


print(json.dumps(asyncio.run(main()) | told))
