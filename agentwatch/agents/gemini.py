"""Gemini CLI. Hooks come by a file of system settings, and it finds the link on PATH as `bash`."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import ClassVar

from agentwatch.agents import settings
from agentwatch.agents.base import (
    HOOK_SECONDS,
    NOTES,
    CodingAgent,
    HookEvent,
    Json,
    Launch,
    Moment,
    Reach,
    ShellStart,
    Surroundings,
    WiringNotes,
)
from agentwatch.core.paths import ancestors
from agentwatch.policy.compile.confinement import Access, SandboxLimits
from agentwatch.policy.matching import patterns

_SYSTEM, _DEFAULTS = "GEMINI_CLI_SYSTEM_SETTINGS_PATH", "GEMINI_CLI_SYSTEM_DEFAULTS_PATH"
# Its hooks get a shell too, but not this start.
_SCRIPT = re.compile(r"\s*shopt -u promptvars[^;]*; (.*)", re.DOTALL)
_WRAPPED = re.compile(
    r"[^\n]*\n\(\n\s*trap [^\n]*\n(.*)\n\)\n__code=\$\?\nexit \$__code", re.DOTALL
)
_SANDBOX = {"-s", "--sandbox", "--sandbox=true"}
_ASKS_TRUST = "security.folderTrust.enabled"
_URL = re.compile(r"(?i)\bhttps?://\S+")


class GeminiCli(CodingAgent):
    name, title, program = "gemini-cli", "Gemini CLI", "gemini"
    keys = ("GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_CLOUD_ACCESS_TOKEN")
    shell_tools = ("run_shell_command",)
    stand_ins = ("bash",)
    moments: ClassVar[dict[str, Moment]] = {
        "SessionStart": "start",
        "BeforeTool": "before",
        "AfterTool": "after",
        "AfterAgent": "idle",
    }
    why_no_hooks = "It runs none in a folder that you have not trusted"
    sandboxes_all_tools = True
    reads: ClassVar = {
        "read_file": ("file_path",),
        **dict.fromkeys(("list_directory", "glob", "grep_search"), ("dir_path",)),
    }
    writes: ClassVar = dict.fromkeys(("write_file", "replace"), ("file_path",))
    searches = ("glob", "grep_search", "read_many_files")

    def launch(self, args: Sequence[str], around: Surroundings) -> Launch:
        file = around.env.get(_SYSTEM) or "/etc/gemini-cli/settings.json"
        system = settings.parse(around.read(file))
        home = around.env.get("GEMINI_CLI_HOME") or around.home
        files = (f"{folder}/.gemini/settings.json" for folder in (home, around.cwd))
        theirs = settings.merged([*(settings.parse(around.read(each)) for each in files), system])
        if "--skip-trust" not in args and _is_distrusted(home, theirs, around):
            raise self.unwired("your distrust of this folder", "Trust it with `/permissions`")
        name = "agentwatch-" + os.urandom(4).hex()  # so that no list of disabled hooks has it
        hook = {"type": "command", "name": name, "timeout": HOOK_SECONDS * 1000}
        hooks = {e: [{"hooks": [hook | {"command": self.hook_command(e)}]}] for e in self.moments}
        ours: Json = {"hooks": hooks, "hooksConfig": {"enabled": True}}
        ours["general"] = {"enableAutoUpdate": False}
        if settings.at(theirs, "hooksConfig.notifications") is None:
            ours["hooksConfig"]["notifications"] = False
        defaults = around.env.get(_DEFAULTS) or os.path.dirname(file) + "/system-defaults.json"
        env = {_SYSTEM: self.path("settings.json"), _DEFAULTS: defaults}
        limits = _sandbox(args, theirs, around)
        if limits:
            env["GEMINI_SANDBOX"] = "false"
            ours |= {"tools": {"sandbox": False}, "security": {"toolSandboxing": False}}
            given = settings.options(args)
            args = [*(word for word in given if word not in _SANDBOX), *args[len(given) :]]
        folders = (around.cwd, *ancestors(around.cwd), home)
        loaded = [f"{each}/{name}" for each in folders for name in (".env", ".gemini/.env")]
        restore = {name: around.env.get(name) for name in env}
        notes = WiringNotes(settings.dotenv_names(loaded, around), restore, limits=limits)
        text = json.dumps(settings.merged((system, ours)))
        urls = settings.base_urls(map(around.read, loaded))
        return Launch(
            list(args), env | {NOTES: notes.text()}, {"settings.json": text}, model_urls=urls
        )

    def shell_start(self, name: str, argv: Sequence[str], env: Mapping[str, str]) -> ShellStart:
        if argv[-1] in map(self.hook_command, self.moments):  # which needs no shell
            return ShellStart(argv[-1], argv[-1:], None)
        script = _SCRIPT.fullmatch(argv[-1])
        wrapped = script and _WRAPPED.fullmatch(script[1])
        found = wrapped or script
        return ShellStart("bash", ["bash", *argv[1:]], found and found[1], by_user=not wrapped)

    def event(self, payload: Json) -> HookEvent:
        event = super().event(payload)
        if event.moment != "after":
            return event
        failed = settings.at(payload, "tool_response.error")
        result = settings.at(payload, "tool_response.llmContent")
        return event._replace(moment="failed" if failed else "after", result=result)

    def reach(self, event: HookEvent) -> Reach:
        reach = super().reach(event)
        if event.tool == "web_fetch":
            text = f"{event.args.get('prompt', '')} {event.args.get('url', '')}"
            return reach._replace(urls=_URL.findall(text))
        if event.tool == "read_many_files":
            named = settings.texts(event.args, "include")
            return reach._replace(
                reads=[os.path.dirname(n.split("*")[0]) or "." if "*" in n else n for n in named]
            )
        return reach

    def has_run(self, event: HookEvent) -> bool:
        return "Process Group PGID" in str(event.result) and not event.args.get("is_background")

    def told(self, event: HookEvent, text: str, withheld: bool) -> Json | None:
        return super().told(event._replace(moment="after"), text, withheld)


def _is_distrusted(home: str, theirs: Json, around: Surroundings) -> bool:
    """Of a folder that has no rule yet, it asks the user."""
    if around.is_set("GEMINI_CLI_TRUST_WORKSPACE") or settings.at(theirs, _ASKS_TRUST) is False:
        return False
    file = (
        around.env.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH") or home + "/.gemini/trustedFolders.json"
    )
    rules = settings.parse(around.read(file)) or {}
    nearest = next(
        (rules[each] for each in (around.cwd, *ancestors(around.cwd)) if each in rules), None
    )
    return nearest == "DO_NOT_TRUST"


def _sandbox(args: Sequence[str], theirs: Json, around: Surroundings) -> SandboxLimits | None:
    """Its container shows the working folder and nothing else of the user's."""
    asked = around.env.get("GEMINI_SANDBOX", "").strip().lower()
    given = settings.at(theirs, "tools.sandbox")
    given = given.get("enabled") if isinstance(given, dict) else given
    flagged = _SANDBOX & set(settings.options(args))
    whole = bool(flagged) or (asked not in ("0", "false") if asked else bool(given))
    for_tools = settings.at(theirs, "security.toolSandboxing") is True
    if not (whole or for_tools):
        return None
    more = ",".join(settings.take(args, "--include-directories")[0]).split(",")
    more += settings.texts(theirs, "tools.sandboxAllowedPaths")
    folders = (".", "/tmp", around.env.get("TMPDIR", ""), *more)
    places: list[tuple[Access, str]] = [("read", "/")]
    places += [("hide", patterns.escape(around.home))] if whole else []
    for folder in filter(None, folders):
        places.append(
            ("write", patterns.escape(os.path.normpath(os.path.join(around.cwd, folder))))
        )
    places += [("show", patterns.join(around.home, ".gitconfig"))]
    places += [("keep", patterns.join(around.cwd, ".git"))] if for_tools else []
    offline = for_tools and settings.at(theirs, "tools.sandboxNetworkAccess") is not True
    offline |= settings.at(theirs, "tools.sandbox.networkAccess") is False
    return SandboxLimits(tuple(places), () if offline else None)
