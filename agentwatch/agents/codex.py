"""Codex. Hooks come by `-c`, with the hashes that make it trust them and no others.

It picks its shell by an absolute path, so the link is preloaded into that shell. Its sandbox takes
`bwrap` from PATH, where the link stands in for it.
"""

import hashlib
import json
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import ClassVar

from agentwatch.agents import bubblewrap, patches, settings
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
)
from agentwatch.core.layout import RUN_LINK

_REQUIREMENTS = "/etc/codex/requirements.toml"
_OURS = re.compile(r"\s*(hooks\b|features\.(codex_)?hooks\b|shell_environment_policy(\.set)?\s*=)")
_KEY = re.compile(r"""\benv_key\s*=\s*["']?(\w+)""")
_HEADERS = re.compile(r"\benv_http_headers(?:\s*=\s*\{([^}]*)|\]([^\[]*))")
_INCLUDED = re.compile(r"^[\w.\s]*\binclude_only\s*=\s*\[([^\]]*)", re.MULTILINE)
_QUOTED = re.compile(r"""["']([^"'\n]+)["']""")


class Codex(CodingAgent):
    name, title, program = "codex", "Codex", "codex"
    keys = ("OPENAI_API_KEY", "CODEX_API_KEY", "CODEX_ACCESS_TOKEN", "AZURE_OPENAI_API_KEY")
    shell_tools = ("Bash",)
    stand_ins = ("bwrap",)
    moments: ClassVar[dict[str, Moment]] = {
        "SessionStart": "start",
        "PreToolUse": "before",
        "PostToolUse": "after",
        "UserPromptSubmit": "idle",
        "Stop": "idle",
        "SubagentStop": "idle",
    }
    why_no_hooks = "It may be too old to have hooks, or allow only managed ones"
    reads: ClassVar = {"view_image": ("path",)}

    def launch(self, args: Sequence[str], around: Surroundings) -> Launch:
        overrides = settings.take(args, "-c", "--config")[0]
        self._check(args, overrides, around)
        folder = around.env.get("CODEX_HOME") or around.home + "/.codex"
        files = ["/etc/codex/config.toml", folder + "/config.toml"]
        files += (f"{folder}/{p}.config.toml" for p in settings.take(args, "-p", "--profile")[0])
        text = "\n".join(
            [*map(around.read, [*files, around.cwd + "/.codex/config.toml"]), *overrides]
        )
        headers = "".join(map("".join, _HEADERS.findall(text)))
        keys = _KEY.findall(text) + re.findall(r"""=\s*["'](\w+)["']""", headers)
        notes = WiringNotes(
            keys=keys + settings.dotenv_names([folder + "/.env"], around),
            restore={"LD_PRELOAD": around.env.get("LD_PRELOAD")},
        )
        given = {"LD_PRELOAD": RUN_LINK, NOTES: notes.text()}
        ours = {
            "features.hooks": "true",
            "features.shell_snapshot": "false",  # which would give every command the model's key
            **self._hooks(),
            **{f"shell_environment_policy.set.{k}": json.dumps(v) for k, v in given.items()},
        }
        if included := _QUOTED.findall("".join(_INCLUDED.findall(text)[-1:])):
            ours["shell_environment_policy.include_only"] = json.dumps([*included, *given])
        urls = settings.base_urls([text, around.read(folder + "/.env")])
        words = [word for key, value in ours.items() for word in ("-c", f"{key}={value}")]
        return Launch([*words, *args], {}, model_urls=urls, keys=notes.keys)

    def _check(self, args: Sequence[str], overrides: list[str], around: Surroundings) -> None:
        for each in filter(_OURS.match, overrides):
            raise self.unwired(f"-c {each.partition('=')[0]}", "Move it to config.toml")
        if {"hooks", "codex_hooks"} & set(settings.take(args, "--disable")[0]):
            raise self.unwired("--disable hooks")
        if settings.take(args, "--remote")[0]:
            raise self.unwired("--remote")
        if re.search(r"(?m)^\s*allow_managed_hooks_only\s*=\s*true", around.read(_REQUIREMENTS)):
            raise self.unwired(
                f"`allow_managed_hooks_only` in {_REQUIREMENTS}", "Have that changed"
            )

    def _hooks(self) -> dict[str, str]:
        found, trusted = {}, []
        for event in self.moments:
            hook, label = self.hook(event), re.sub("(?<=.)([A-Z])", r"_\1", event).lower()
            fields = ",".join(f"{key}={json.dumps(value)}" for key, value in hook.items())
            found[f"hooks.{event}"] = f"[{{hooks=[{{{fields}}}]}}]"
            identity = {"event_name": label, "hooks": [hook | {"async": False}]}
            text = json.dumps(identity, sort_keys=True, separators=(",", ":"))
            state = (
                f'enabled=true,trusted_hash="sha256:{hashlib.sha256(text.encode()).hexdigest()}"'
            )
            trusted.append(f'"/<session-flags>/config.toml:{label}:0:0"={{{state}}}')
        return found | {"hooks.state": f"{{{','.join(trusted)}}}"}

    def shell_start(self, name: str, argv: Sequence[str], env: Mapping[str, str]) -> ShellStart:
        start = bubblewrap.start(argv) if name == "bwrap" else ShellStart(argv[0], argv, None)
        words, call_id = start.argv, env.get("CODEX_TOOL_CALL_ID")
        if name == "bwrap" and not start.limits:
            return start
        if len(words) > 2 and words[-2] in ("-c", "-lc"):
            return start._replace(command=words[-1], id=call_id, by_user=not call_id)
        if start.limits and words[-1].startswith("--codex-run-as-"):
            return start._replace(helps=True)
        return start._replace(command=shlex.join(words), id=call_id, by_user=not call_id)

    def reach(self, event: HookEvent) -> Reach:
        if event.tool == "apply_patch":
            return Reach(writes=patches.paths(str(event.args.get("command"))))
        return super().reach(event)

    def has_run(self, event: HookEvent) -> bool:
        """A patch in a command is applied by Codex itself, as a call of its own."""
        return not patches.paths(str(event.args.get("command")))
