"""opencode. A plugin reports its tools, and its setting `shell` names the link."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import ClassVar

from agentwatch.agents import patches, settings
from agentwatch.agents.base import (
    NOTES,
    CodingAgent,
    HookEvent,
    Launch,
    Moment,
    Reach,
    ShellStart,
    Surroundings,
    WiringNotes,
    text_of,
)
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import RUN_PYTHON
from agentwatch.core.paths import ancestors

_CONTENT = "OPENCODE_CONFIG_CONTENT"
_PLUGIN = f"file://{RUN_PYTHON}/agentwatch/agents/opencode_plugin.js"
_PROVIDERS = (
    *("ANTHROPIC", "OPENAI", "GEMINI", "GOOGLE", "GOOGLE_GENERATIVE_AI", "OPENCODE", "OPENROUTER"),
    *("AZURE", "CEREBRAS", "DEEPSEEK", "FIREWORKS", "GROQ", "MISTRAL", "MOONSHOT", "TOGETHER"),
    *("XAI", "ZHIPU", "AI_GATEWAY"),
)
_KEY = re.compile(r'"apiKey"\s*:\s*"\{env:(\w+)\}"')
_VARIABLE = re.compile(r"\{env:(\w+)\}")
_ABOVE = ("opencode.json", "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc")
# Any other tool is an MCP server's or the user's own.
_HARMLESS = ("task", "todowrite", "todoread", "question", "skill", "websearch", "webfetch")


class Opencode(CodingAgent):
    name, title, program = "opencode", "opencode", "opencode"
    keys = (
        *(f"{provider}_API_KEY" for provider in _PROVIDERS),
        *(
            "AWS_BEARER_TOKEN_BEDROCK",
            "OPENCODE_AUTH_CONTENT",
            "OPENCODE_SERVER_PASSWORD",
            _CONTENT,
        ),
    )
    shell_tools = ("bash",)
    moments: ClassVar[dict[str, Moment]] = {
        moment: moment for moment in ("start", "before", "after", "failed", "idle")
    }
    why_no_hooks = "Its log says why it has not loaded the plugin"
    reads: ClassVar = {
        **dict.fromkeys(("read", "lsp"), ("filePath",)),
        **dict.fromkeys(("glob", "grep", "list"), ("path",)),
    }
    writes: ClassVar = dict.fromkeys(("write", "edit", "multiedit"), ("filePath",))
    searches = ("glob", "grep", "list")

    def launch(self, args: Sequence[str], around: Surroundings) -> Launch:
        if "--pure" in settings.options(args):
            raise self.unwired("--pure")
        if around.is_set("OPENCODE_PURE"):
            raise self.unwired("OPENCODE_PURE", "Unset it")
        if "attach" in args[:1] or settings.take(args, "--attach")[0]:
            raise self.unwired("attaching to a server", "Start the server in a run")
        content = around.env.get(_CONTENT) or "{}"
        if (own := settings.parse(content)) is None:
            raise AgentwatchError(f"{_CONTENT} is not a JSON object")
        config = around.env.get("XDG_CONFIG_HOME") or around.home + "/.config"
        folders = (config + "/opencode", around.cwd, around.cwd + "/.opencode")
        files = [f"{folder}/opencode.{kind}" for folder in folders for kind in ("json", "jsonc")]
        texts = [*map(around.read, [*files, around.env.get("OPENCODE_CONFIG", "")]), content]
        shell = text_of(settings.merged(map(settings.parse, texts)), "shell")
        shell = shell or around.env.get("SHELL", "")
        if os.path.basename(shell) not in ("bash", "zsh", "sh"):
            shell = "bash"
        # opencode goes by a shell's name.
        ours = {
            "shell": self.path(os.path.basename(shell)),
            "plugin": [_PLUGIN],
            "autoupdate": False,
        }
        notes = WiringNotes(_KEY.findall("".join(texts)), {"AGENTWATCH_CALL": None}, shell)
        whole = json.dumps(settings.merged((own, ours)))
        above = (f"{top}/{name}" for top in ancestors(around.cwd) for name in _ABOVE)
        texts += map(around.read, [*above, config + "/opencode/config.json"])
        filled = (_VARIABLE.sub(lambda name: around.env.get(name[1], ""), each) for each in texts)
        env = {_CONTENT: whole, NOTES: notes.text()}
        return Launch(list(args), env, keys=notes.keys, model_urls=settings.base_urls(filled))

    def shell_start(self, name: str, argv: Sequence[str], env: Mapping[str, str]) -> ShellStart:
        shell = WiringNotes.of(env).shell or name
        command = argv[-1] if "-c" in argv[1:-1] else " ".join([name, *argv[1:]])
        return ShellStart(shell, [shell, *argv[1:]], command, env.get("AGENTWATCH_CALL"))

    def reach(self, event: HookEvent) -> Reach:
        if event.tool in ("apply_patch", "patch"):
            return Reach(writes=patches.paths(str(event.args.get("patchText"))))
        url = text_of(event.args, "url") if event.tool == "webfetch" else None
        return super().reach(event)._replace(urls=[url] if url else [])

    def is_foreign(self, tool: str) -> bool:
        return tool not in (*_HARMLESS, *self.reads, *self.writes)
