"""Claude Code. Hooks come by `--settings`, and its shell prefix starts each command's call."""

import json
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import ClassVar

from agentwatch.agents import claude_sandbox, settings
from agentwatch.agents.base import (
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
    text_of,
)
from agentwatch.core.errors import AgentwatchError
from agentwatch.policy.compile.confinement import SandboxLimits

_PREFIX = "CLAUDE_CODE_SHELL_PREFIX"
_MANAGED = "/etc/claude-code/managed-settings.json"
_NO_HOOKS = {"--bare": "CLAUDE_CODE_SIMPLE", "--safe-mode": "CLAUDE_CODE_SAFE_MODE"}
# A run can neither replace programs nor use the user's SSH keys.
_CHORES = {"DISABLE_AUTOUPDATER": "1", "CLAUDE_CODE_PLUGIN_PREFER_HTTPS": "1"}
_AWS_KEYS = ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
# A command's script ends so. The prefix also gets hooks and MCP servers.
_LAST_STEP = re.compile(r"(?: \\?< /dev/null)? && pwd -P >\| [^\n]+\Z")
_SNAPSHOT = re.compile(r"source [^&|]*/snapshot-(bash|zsh)-")
# In .claude.json, which may be too long to read whole.
_KEY_ANSWERS = re.compile(r'"(?:approved|rejected)"\s*:\s*\[([^\]]*)')
_BASE_URL = re.compile(r'"ANTHROPIC_BASE_URL"\s*:\s*"([^"]+)"')
_SHELL = re.compile(r"(?:.*/)?(bash|zsh)[^/]*")


class ClaudeCode(CodingAgent):
    name, title, program = "claude-code", "Claude Code", "claude"
    keys = (
        *("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_*_API_KEY"),
        *("ANTHROPIC_CUSTOM_HEADERS", "AWS_BEARER_TOKEN_BEDROCK", "CLAUDE_CODE_OAUTH_*TOKEN"),
    )
    shell_tools = ("Bash", "Monitor")
    moments: ClassVar[dict[str, Moment]] = {
        "SessionStart": "start",
        "PreToolUse": "before",
        "PostToolUse": "after",
        "PostToolUseFailure": "failed",
        "UserPromptSubmit": "idle",
        "Stop": "idle",
        "SubagentStop": "idle",
    }
    why_no_hooks = "Managed settings such as `allowManagedHooksOnly` can turn them off"
    reads: ClassVar = {
        "Read": ("file_path",),
        "Grep": ("path",),
        "Glob": ("path",),
        "LSP": ("filePath",),
        "Workflow": ("scriptPath",),
    }
    writes: ClassVar = {
        "Write": ("file_path",),
        "Edit": ("file_path",),
        "MultiEdit": ("file_path",),
        "NotebookEdit": ("notebook_path",),
    }
    searches = ("Grep", "Glob")

    def launch(self, args: Sequence[str], around: Surroundings) -> Launch:
        given, rest = settings.take(args, "--settings")
        own = _given_settings(given[-1], around) if given else {}
        managed = settings.parse(around.read(_MANAGED))
        layers = [*_layers(args, around), (around.cwd, own), ("/", managed or {})]
        theirs = settings.merged(layer for _, layer in layers)
        found = theirs.get("env")
        env = {**around.env, **(found if isinstance(found, dict) else {})}
        self._check(args, around._replace(env={k: str(v) for k, v in env.items()}), managed)
        ours: Json = {"disableAllHooks": False, "hooks": self._hooks()}
        ours["disableDeepLinkRegistration"] = "disable"  # that link would start it outside a run
        prefix = env.get(_PREFIX)
        notes = WiringNotes(
            keys=_AWS_KEYS if env.get("CLAUDE_CODE_USE_BEDROCK") else (),
            restore={_PREFIX: None if prefix == self.path("shell") else prefix},
        )
        warnings = []
        if theirs.get("disableAllHooks") is True:
            warnings.append("`disableAllHooks` has no effect in a run, so all your hooks are on")
        if settings.at(theirs, "sandbox.enabled") is True:
            notes = claude_sandbox.taken_over(notes, layers, args, around)
            ours["sandbox"] = {"enabled": False}
            ours |= {"permissions": {"allow": ["Bash"]}} if notes.auto_allowed else {}
        # In the settings as well, as a project's could otherwise replace them.
        added = ours["env"] = {_PREFIX: self.path("shell"), NOTES: notes.text()}
        whole = settings.merged((own, ours))
        # Calls can read a command line.
        keys = {k: str(whole["env"].pop(k)) for k in self.keys if k in whole["env"]}
        added = added | keys | _CHORES
        folder = around.env.get("CLAUDE_CONFIG_DIR") or around.home
        state = around.read(folder + "/.claude.json")
        urls = [str(env.get("ANTHROPIC_BASE_URL", "")), *_BASE_URL.findall(state)]
        endings = re.findall(r'"([^"]{20})"', "".join(_KEY_ANSWERS.findall(state)))
        args = ["--settings", json.dumps(whole), *rest]
        return Launch(args, added, warnings=warnings, model_urls=urls, key_endings=endings)

    def _check(self, args: Sequence[str], around: Surroundings, managed: Json | None) -> None:
        for option, variable in _NO_HOOKS.items():
            if option in settings.options(args):
                raise self.unwired(option)
            if around.is_set(variable):
                raise self.unwired(variable, "Unset it")
        for key in ("disableAllHooks", "allowManagedHooksOnly"):
            if settings.at(managed, key) is True:
                raise self.unwired(f"`{key}` in {_MANAGED}", "Have that changed")

    def _hooks(self) -> Json:
        """With `args` a hook starts with no shell, and so not through the prefix."""
        own: Json = {event: self.hook(event) | {"args": []} for event in self.moments}
        hooks: Json = {event: [{"hooks": [hook]}] for event, hook in own.items()}
        # After a command the hook only checks the wiring, so Claude Code need not wait for it.
        hooks["PostToolUse"] = [
            {"matcher": "^(?!Bash$)", "hooks": [own["PostToolUse"]]},
            {"matcher": "Bash", "hooks": [own["PostToolUse"] | {"async": True}]},
        ]
        return hooks

    def shell_start(self, name: str, argv: Sequence[str], env: Mapping[str, str]) -> ShellStart:
        script = argv[-1]
        command = _command(script)
        if command is None and (
            _SNAPSHOT.match(script) or env.get("AI_AGENT", "").endswith("_agent")
        ):
            command = script  # the model's, in a form that we do not know
        shell = "/bin/sh" if command is None else _shell(script, env)
        if prefix := WiringNotes.of(env).restore.get(_PREFIX):
            program, dash, flags = prefix.rpartition(" -")
            start = shlex.quote(program) + dash + flags if dash else shlex.quote(prefix)
            script = f"{start} {shlex.quote(script)}"
        # The shell that started the prefix has read the start-up files, which may export the key.
        quiet = [] if command is None else ["-f" if "zsh" in os.path.basename(shell) else "--norc"]
        return ShellStart(shell, [shell, *quiet, "-c", script], command)

    def reach(self, event: HookEvent) -> Reach:
        url = text_of(event.args, "url") if event.tool == "WebFetch" else None
        if event.tool == "Monitor":
            url = settings.at(event.args, "ws.url")
        urls = [re.sub("^http:", "https:", url)] if isinstance(url, str) else []  # as it does
        return super().reach(event)._replace(urls=urls)

    def is_foreign(self, tool: str) -> bool:
        return super().is_foreign(tool) or tool.endswith("Worktree")

    def limits(self, notes: WiringNotes, args: Json) -> SandboxLimits | None:
        return None if claude_sandbox.is_left(notes, args) else notes.limits

    def before_shell(self, payload: Json, notes: WiringNotes) -> Json | None:
        """The rule that allows all commands stands for the sandbox, so it must not cover others."""
        mode, left = (
            payload.get("permission_mode"),
            claude_sandbox.is_left(notes, payload["tool_input"]),
        )
        if not notes.auto_allowed or mode == "bypassPermissions" or not (left or mode == "plan"):
            return None
        reason = "It is to run outside the sandbox's limits" if left else "Plan mode is on"
        output = {"permissionDecision": "ask", "permissionDecisionReason": reason}
        return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **output}}

    def has_run(self, event: HookEvent) -> bool:
        result = event.result if isinstance(event.result, dict) else {}
        waited = not result.get("backgroundTaskId") and not result.get("interrupted")
        # It makes a simple `sed -i` itself, once the user has seen the change.
        is_edit = str(event.args.get("command")).lstrip().startswith("sed ")
        return event.moment == "after" and event.tool == "Bash" and waited and not is_edit

    def told(self, event: HookEvent, text: str, withheld: bool) -> Json | None:
        if not withheld:
            return super().told(event, text, withheld)
        output = {"additionalContext": text, "updatedToolOutput": _emptied(event.result)}
        return {"hookSpecificOutput": {"hookEventName": "PostToolUse", **output}}


def _emptied(result: object, key: str = "") -> object:
    """In the same shape, or Claude Code would keep the result."""
    if isinstance(result, dict):
        return {name: _emptied(value, name) for name, value in result.items()}
    if key in ("type", "mode") or result is None or isinstance(result, bool):
        return result
    return type(result)()


def _given_settings(given: str, around: Surroundings) -> Json:
    is_text = given.lstrip().startswith("{")
    found = settings.parse(given if is_text else around.read(os.path.join(around.cwd, given)))
    if found is None:
        what = "its value" if is_text else f"the file {given} cannot be read, or"
        raise AgentwatchError(f"Claude Code's --settings: {what} is not a JSON object")
    return found


def _layers(args: Sequence[str], around: Surroundings) -> list[tuple[str, Json]]:
    """The user's files, the weakest first, each with the folder at which its paths start."""
    folder = around.env.get("CLAUDE_CONFIG_DIR") or around.home + "/.claude"
    files = {
        "user": (folder, folder + "/settings.json"),
        "project": (around.cwd, around.cwd + "/.claude/settings.json"),
        "local": (around.cwd, around.cwd + "/.claude/settings.local.json"),
    }
    chosen = settings.take(args, "--setting-sources")[0]
    return [
        (start, settings.parse(around.read(file)) or {})
        for source, (start, file) in files.items()
        if not chosen or source in chosen[-1].split(",")
    ]


def _command(script: str) -> str | None:
    """What a script gives to its last `eval`. All of it, if that cannot be told."""
    last = _LAST_STEP.search(script)
    if not last:
        return None
    before = script[: last.start()]
    for found in re.finditer(r"(?:^|&& |\n)eval ", before):
        quoted = before[found.end() :]
        if re.fullmatch(r"""'[^']*'(?:"'"'[^']*')*""", quoted):
            return quoted[1:-1].replace("'\"'\"'", "'")
        if re.fullmatch(r"[^\s'\"\\]+", quoted):
            return quoted
    return before


def _shell(script: str, env: Mapping[str, str]) -> str:
    """The one that Claude Code has written the script for."""
    snapshot = _SNAPSHOT.match(script)
    for given in (env.get("CLAUDE_CODE_SHELL", ""), env.get("SHELL", "")):
        if (found := _SHELL.fullmatch(given)) and (not snapshot or snapshot[1] == found[1]):
            return given
    return snapshot[1] if snapshot else "bash"
